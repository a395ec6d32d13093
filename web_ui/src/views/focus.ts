// Keeps the keyboard usable when the control that had it goes away.

import { useLayoutEffect } from "preact/hooks";

const USABLE = ":not(:disabled, [inert] *, [hidden] *)";
/** The first of these that is there gets it. */
const NEXT = [".cell.active", ".add-cell button", ".launcher button"];

export function useFocusRescue(): void {
  useLayoutEffect(() => {
    let last: Element | null = null;
    let timer: number | undefined;

    function rescue(): void {
      timer = undefined;
      const now = document.activeElement;
      if (now && now !== document.body) last = now;
      if (!last || (last.isConnected && last.matches(USABLE))) return;
      const next = NEXT.map((selector) => document.querySelector<HTMLElement>(selector + USABLE)).find(Boolean);
      next?.focus({ preventScroll: true });
    }

    const note = ({ target }: FocusEvent) => (last = target as Element);
    // Later, so that a view that places the focus itself comes first.
    const observer = new MutationObserver(() => (timer ??= setTimeout(rescue)));
    observer.observe(document.body, {
      subtree: true,
      childList: true,
      attributeFilter: ["disabled", "inert", "hidden"],
    });
    addEventListener("focusin", note);
    return () => {
      observer.disconnect();
      clearTimeout(timer);
      removeEventListener("focusin", note);
    };
  }, []);
}
