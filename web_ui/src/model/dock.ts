// Which panel is open under the notebook.

import { batch, signal } from "@preact/signals";

export type Tab = "Terminal" | "Preview";

export class Dock {
  readonly shown = signal<Tab | null>(null);
  /** Those that were opened. They go on while they are hidden. */
  readonly opened = signal<Tab[]>([]);

  show(tab: Tab): void {
    batch(() => {
      if (!this.opened.peek().includes(tab)) this.opened.value = [...this.opened.peek(), tab];
      this.shown.value = tab;
    });
  }

  toggle(tab: Tab): void {
    if (this.shown.peek() === tab) this.shown.value = null;
    else this.show(tab);
  }

  close(tab: Tab): void {
    batch(() => {
      this.opened.value = this.opened.peek().filter((other) => other !== tab);
      this.shown.value = null;
    });
  }
}
