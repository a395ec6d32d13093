// Text with ANSI colours, as DOM nodes. None of it is ever parsed as HTML.

import Anser from "anser";

// eslint-disable-next-line no-control-regex
const LINKS_AND_TITLES = /\x1b\][^\x07\x1b]*(\x07|\x1b\\)/g;

function colour(name: string, truecolor: string): string {
  if (name === "ansi-truecolor") return `rgb(${truecolor})`;
  const index = Number(name.match(/palette-(\d+)/)?.[1]);
  if (!index) return `var(--${name})`;
  if (index >= 232) return `rgb(${Array(3).fill(8 + 10 * (index - 232))})`;
  const levels = [36, 6, 1].map((size) => Math.floor((index - 16) / size) % 6);
  return `rgb(${levels.map((level) => level && 55 + 40 * level)})`;
}

export function ansiNodes(text: string): DocumentFragment {
  const fragment = document.createDocumentFragment();
  if (!text.includes("\x1b")) {
    fragment.append(text);
    return fragment;
  }
  for (const piece of Anser.ansiToJson(text.replace(LINKS_AND_TITLES, ""), { use_classes: true, remove_empty: true })) {
    const span = fragment.appendChild(document.createElement("span"));
    span.textContent = piece.content;
    span.className = piece.decorations.map((name) => `ansi-${name}`).join(" ");
    if (piece.fg) span.style.setProperty("--fg", colour(piece.fg, piece.fg_truecolor));
    if (piece.bg) span.style.setProperty("--bg", colour(piece.bg, piece.bg_truecolor));
    span.classList.toggle("ansi-fg", Boolean(piece.fg));
    span.classList.toggle("ansi-bg", Boolean(piece.bg));
  }
  return fragment;
}

export function withoutAnsi(text: string): string {
  return Anser.ansiToText(text);
}
