// Lets the frame's links, images, audio and video reach the session's files.

import { sessionPath } from "../output/paths";
import type { Host } from "./host";

const MEDIA = "img[src], audio[src], video[src], source[src]";

export function reachFiles(host: Host): void {
  const asked = new WeakMap<Element, string>();

  async function load(element: Element): Promise<void> {
    const url = element.getAttribute("src") ?? "";
    if (sessionPath(url) === null || asked.get(element) === url) return;
    asked.set(element, url);
    try {
      const blob = await host.file(url);
      // Unlike a blob's URL, this one goes when its element does.
      const reader = new FileReader();
      reader.onload = () => {
        if (element.getAttribute("src") !== url) return;
        asked.delete(element);
        element.setAttribute("src", reader.result as string);
        element.closest<HTMLMediaElement>("audio, video")?.load();
      };
      reader.readAsDataURL(blob);
    } catch (error) {
      element.setAttribute("title", (error as Error).message);
      if (!element.getAttribute("alt")) element.setAttribute("alt", `${url}: ${(error as Error).message}`);
    }
  }

  const changes = { subtree: true, childList: true, attributeFilter: ["src"] };
  new MutationObserver(() => document.querySelectorAll(MEDIA).forEach(load)).observe(document.body, changes);

  addEventListener("click", (event) => {
    const link = (event.target as Element).closest?.("a[href]");
    const url = link?.getAttribute("href") ?? "";
    if (!link || event.defaultPrevented) return;
    if (/^(https?|mailto):/i.test(url)) {
      link.setAttribute("target", "_blank");
      link.setAttribute("rel", "noopener noreferrer");
      return;
    }
    if (/^(blob|data|javascript):/i.test(url)) return;
    event.preventDefault();
    if (url.startsWith("#")) document.getElementById(url.slice(1))?.scrollIntoView();
    else host.tell({ type: "download", url });
  });
}
