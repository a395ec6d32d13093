// Markdown with maths, as sanitised DOM nodes.

import mathPlugin from "@vscode/markdown-it-katex";
import DOMPurify from "dompurify";
import katex from "katex";
import MarkdownIt from "markdown-it";
import type { Bundle } from "../model/notebook";
import { imageOf } from "./images";
import { moreMaths } from "./maths";
import { decoded, sessionPath } from "./paths";

const MAX_CHARS = 300_000;
/** Nothing here can lift an element out of its cell to pose as part of the page. */
const STYLES = ["color", "background-color", "font-size", "font-style", "font-weight", "text-align", "text-decoration"];

const parser = new MarkdownIt({ html: true, linkify: true });
parser.linkify.set({ fuzzyLink: false });
// The plugin is CommonJS, whose default export bundlers wrap in different ways.
const plugin = (mathPlugin as unknown as { default?: typeof mathPlugin }).default ?? mathPlugin;
parser.use(plugin as never, { enableBareBlocks: true, enableMathBlockInHtml: true, enableMathInlineInHtml: true });
parser.use(moreMaths);

// Maths is typeset after sanitising, which would strip KaTeX's classes and styles.
for (const rule of ["math_inline", "math_inline_block", "math_inline_bare_block", "math_block"]) {
  parser.renderer.rules[rule] = (tokens, index) => {
    const tex = parser.utils.escapeHtml(tokens[index]?.content ?? "");
    return `<span data-math="${rule === "math_inline" ? "inline" : "block"}">${tex}</span>`;
  };
}

function typeset(tex: string, into: HTMLElement, displayMode: boolean): void {
  // MathJax has eqnarray, and KaTeX only its successor.
  const known = tex.replace(/\{eqnarray(\*?)\}/g, "{align$1}");
  try {
    katex.render(known, into, { displayMode, throwOnError: false, strict: "ignore", maxSize: 50 });
  } catch {
    into.textContent = tex;
  }
}

export interface Surroundings {
  attachments?: Record<string, Bundle>;
  /** The URL of one of the session's files. */
  fileUrl?(path: string): string;
  highlighted?(code: string, language: string): Node;
}

function locate(url: string, { attachments = {}, fileUrl }: Surroundings): string {
  if (url.startsWith("attachment:"))
    return imageOf(attachments[decoded(url.slice("attachment:".length))] ?? {})?.url ?? "";
  const path = sessionPath(url);
  return path !== null && fileUrl ? fileUrl(path) : url;
}

/** No input passes the sanitiser, so the boxes are made afterwards. */
function markTask(item: Element): void {
  const start = item.firstChild?.textContent?.trim() ? item.firstChild : item.querySelector(":scope > p")?.firstChild;
  const mark = start instanceof Text && start.data.match(/^\[([ xX])\]\s/);
  if (!mark) return;
  start.deleteData(0, mark[0].length);
  const box = Object.assign(document.createElement("input"), { type: "checkbox", disabled: true });
  box.checked = mark[1] !== " ";
  box.ariaLabel = box.checked ? "Done" : "To do";
  start.before(box);
  item.className = "task";
}

export function markdownNodes(source: string, around: Surroundings = {}): Node {
  if (source.length > MAX_CHARS) source = `${source.slice(0, MAX_CHARS)}\n\n*The rest is too long to show.*`;
  // The page's policy forbids style attributes, so they are read under another name.
  const html = parser.render(source).replace(/(<\w[^<>]*?\s)style=/g, "$1data-style=");
  const fragment = DOMPurify.sanitize(html.replace(/<code class="language-/g, '<code data-language="'), {
    USE_PROFILES: { html: true },
    FORBID_TAGS: ["style", "form", "input", "button", "select", "textarea", "dialog"],
    FORBID_ATTR: ["style", "class", "id", "name", "for", "popover", "role", "tabindex", "srcset"],
    ALLOWED_URI_REGEXP: /^(?:(?:https?|mailto|attachment|sandbox):|[^a-z]|[a-z+.-]+(?:[^a-z+.:-]|$))/i,
    RETURN_DOM_FRAGMENT: true,
  });
  if (!fragment) return document.createTextNode(source);
  for (const element of fragment.querySelectorAll<HTMLElement>("[data-style]")) {
    const asked = document.createElement("span").style;
    asked.cssText = element.dataset.style ?? "";
    for (const name of STYLES) element.style.setProperty(name, asked.getPropertyValue(name));
  }
  for (const image of fragment.querySelectorAll("img")) {
    const url = locate(image.getAttribute("src") ?? "", around);
    if (!/^(https?:)?\/\//i.test(url)) image.setAttribute("src", url);
    // Loading it would tell another site what the notebook holds.
    else
      image.replaceWith(
        Object.assign(document.createElement("a"), { href: url, textContent: `Image: ${image.alt || url}` }),
      );
  }
  for (const link of fragment.querySelectorAll("a[href]:not([href^='#'])")) {
    link.setAttribute("href", locate(link.getAttribute("href") ?? "", { fileUrl: around.fileUrl }));
    link.setAttribute("target", "_blank");
    link.setAttribute("rel", "noopener noreferrer");
  }
  for (const code of fragment.querySelectorAll<HTMLElement>("[data-language]")) {
    if (around.highlighted) code.replaceChildren(around.highlighted(code.textContent, code.dataset.language ?? ""));
  }
  const shown = document.adoptNode(fragment);
  shown.querySelectorAll("li").forEach(markTask);
  for (const math of shown.querySelectorAll<HTMLElement>("[data-math]")) {
    typeset(math.textContent ?? "", math, math.dataset.math === "block");
  }
  return shown;
}

export function latexNodes(latex: string): Node {
  const bare = latex.trim().match(/^\$\$?([^$]*)\$\$?$/)?.[1] ?? (latex.includes("$") ? null : latex);
  if (bare === null) return markdownNodes(latex);
  const block = document.createElement("div");
  typeset(bare.replace(/^\s*\\\[|\\\]\s*$/g, ""), block, true);
  return block;
}

/** A `#` link leads to a heading, since the address's own fragment names the session. */
export function followAnchor(event: MouseEvent): void {
  const target = (event.target as Element).closest("a")?.getAttribute("href");
  if (!target?.startsWith("#")) return;
  event.preventDefault();
  const slug = (text: string) => text.toLowerCase().replace(/[^\p{L}\p{N}]/gu, "");
  const wanted = slug(decoded(target));
  const headings = document.querySelectorAll(".markdown :is(h1, h2, h3, h4, h5, h6)");
  [...headings].find((heading) => slug(heading.textContent ?? "") === wanted)?.scrollIntoView();
}
