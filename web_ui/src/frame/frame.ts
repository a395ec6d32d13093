// Runs in the sandboxed frame that shows one HTML output.

import DOMPurify from "dompurify";

const runsScripts = location.search !== "";
let shown: string | undefined;

function tell(message: object): void {
  parent.postMessage(message, "*");
}

function show(html: string): void {
  if (runsScripts) {
    document.body.replaceChildren(document.createRange().createContextualFragment(html));
    return;
  }
  document.body.replaceChildren(DOMPurify.sanitize(html, { FORCE_BODY: true, RETURN_DOM_FRAGMENT: true }) ?? "");
  for (const link of document.querySelectorAll("a")) {
    link.setAttribute("target", "_blank");
    link.setAttribute("rel", "noopener noreferrer");
  }
}

function measure(): void {
  const scrollbar = innerHeight - document.documentElement.clientHeight;
  tell({ height: Math.ceil(document.body.getBoundingClientRect().height) + scrollbar });
}

addEventListener("message", ({ source, data }: MessageEvent<{ html: string; dark: boolean }>) => {
  if (source !== parent) return;
  document.documentElement.style.colorScheme = data.dark ? "dark" : "light";
  if (data.html !== shown) show((shown = data.html));
  measure();
});

// Otherwise a click on a table would take the keyboard away from the notebook.
addEventListener("click", () => tell({ clicked: true, release: getSelection()?.isCollapsed }));
addEventListener("keydown", ({ key }) => key === "Escape" && tell({ clicked: true, release: true }));
addEventListener("resize", measure);
new ResizeObserver(measure).observe(document.body);
