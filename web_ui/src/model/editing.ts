// The selection, and changes to the list of cells that can be undone.

import { batch, computed, signal } from "@preact/signals";
import type { SharedDocument } from "./document";
import { mergeCells } from "./merge";
import { asType, cleared, newCell, newId, type Cell } from "./notebook";

const MAX_UNDO = 100;

interface Step {
  from: Cell[];
  to: Cell[];
  activeBefore: string;
  activeAfter: string;
}

/** Where the keyboard should go next: to a cell itself, or to a place in its text. */
export interface Focus {
  id: string;
  at?: "start" | "end" | "cursor";
}

/** Shared between notebooks. */
let clipboard: Cell[] = [];

export class Editing {
  readonly focus = signal<Focus | null>(null);
  /** Markdown cells that show their source. */
  readonly unrendered = signal(new Set<string>());
  private readonly chosen = signal({ id: "", anchor: "" });
  readonly active = computed(() => this.cells.find(({ id }) => id === this.chosen.value.id) ?? this.cells[0]);
  readonly selected = computed(() => {
    const anchor = this.indexOf(this.chosen.value.anchor);
    const ends = [this.index, anchor < 0 ? this.index : anchor];
    return this.cells.slice(Math.min(...ends), Math.max(...ends) + 1);
  });
  private readonly done: Step[] = [];
  private readonly undone: Step[] = [];

  constructor(private readonly document: SharedDocument) {}

  get cells(): Cell[] {
    return this.document.cells;
  }

  get index(): number {
    return this.indexOf(this.active.value?.id);
  }

  select(id: string, extend = false): void {
    const now = this.chosen.peek();
    const anchor = extend ? now.anchor || (this.active.peek()?.id ?? id) : id;
    if (now.id !== id || now.anchor !== anchor) this.chosen.value = { id, anchor };
  }

  goTo(id = this.active.peek()?.id, at?: Focus["at"], extend = false): void {
    if (!id) return;
    batch(() => {
      this.select(id, extend);
      if (at) this.setRendered(id, false);
      this.focus.value = { id, at };
    });
  }

  step(by: number, at?: Focus["at"], extend = false): boolean {
    const next = this.cells[this.index + by];
    const rendered = next?.cell_type === "markdown" && !this.unrendered.peek().has(next.id);
    if (next) this.goTo(next.id, rendered ? undefined : at, extend);
    return Boolean(next);
  }

  setRendered(id: string, rendered: boolean): void {
    const ids = new Set(this.unrendered.peek());
    if (rendered) ids.delete(id);
    else ids.add(id);
    this.unrendered.value = ids;
  }

  insert(index: number, cell = newCell(), at?: Focus["at"]): void {
    this.apply(this.cells.toSpliced(index, 0, cell), cell.id, at);
  }

  /** The index just after the selection. */
  get below(): number {
    return this.indexOf(this.selected.value.at(-1)?.id) + 1;
  }

  get above(): number {
    return Math.max(this.indexOf(this.selected.value[0]?.id), 0);
  }

  remove(): void {
    const rest = this.cells.toSpliced(this.above, this.selected.peek().length);
    this.apply(rest, (rest[this.above] ?? rest.at(-1))?.id);
  }

  move(by: number): void {
    const [block, to, chosen] = [this.selected.peek(), this.above + by, this.chosen.peek()];
    if (to < 0 || to + block.length > this.cells.length) return;
    this.apply(this.cells.toSpliced(this.above, block.length).toSpliced(to, 0, ...block));
    if (chosen.id) this.chosen.value = chosen;
  }

  /** `index` is a gap in the list as it is now. */
  moveTo(index: number): void {
    if (index < this.above) this.move(index - this.above);
    else if (index > this.below) this.move(index - this.below);
  }

  copy(): void {
    clipboard = this.selected.peek();
  }

  paste(index: number): void {
    const copies = clipboard.map((cell) => ({ ...cell, id: newId(), metadata: cleared(cell).metadata }));
    if (copies.length) this.apply(this.cells.toSpliced(index, 0, ...copies), copies.at(-1)?.id);
  }

  /** Puts the cell in the place of the one with its id, and removes those others, as one step. */
  replace(removed: string[], cell: Cell): void {
    const rest = this.cells.filter(({ id }) => !removed.includes(id));
    this.apply(
      rest.map((each) => (each.id === cell.id ? cell : each)),
      cell.id,
    );
  }

  changeSelected(edit: (cell: Cell) => Cell): void {
    const selected = this.selected.peek();
    this.apply(this.cells.map((cell) => (selected.includes(cell) ? edit(cell) : cell)));
  }

  setType(type: Cell["cell_type"]): void {
    for (const cell of this.selected.peek()) if (cell.cell_type !== type) this.setRendered(cell.id, false);
    this.changeSelected((cell) => asType(cell, type));
  }

  setHeading(level: number): void {
    const marks = `${"#".repeat(level)} `;
    for (const { id } of this.selected.peek()) this.setRendered(id, false);
    this.changeSelected((cell) => ({ ...asType(cell, "markdown"), source: cell.source.replace(/^#* */, marks) }));
  }

  clearOutputs(): void {
    this.apply(this.cells.map(cleared));
  }

  /** The selected cells, or else the active one and the next. */
  join(): void {
    const parts = this.cells.slice(this.above, Math.max(this.below, this.above + 2));
    if (!parts[0] || !parts[1]) return;
    const joined = { ...cleared(parts[0]), source: parts.map(({ source }) => source).join("\n\n") };
    if (parts.some((part) => part.attachments))
      joined.attachments = Object.assign({}, ...parts.map((part) => part.attachments));
    this.apply(this.cells.toSpliced(this.above, parts.length, joined), joined.id);
  }

  split(position: number): void {
    const cell = this.active.peek();
    if (!cell) return;
    const head = { ...cleared(cell), id: newId(), source: cell.source.slice(0, position).replace(/\n+$/, "") };
    const tail = { ...cell, source: cell.source.slice(position).replace(/^\n+/, "") };
    this.apply(this.cells.toSpliced(this.index, 1, head, tail), tail.id, "start");
  }

  undo(): void {
    const step = this.done.pop();
    if (step) this.undone.push(this.replay(step, step.to, step.from, step.activeBefore));
  }

  redo(): void {
    const step = this.undone.pop();
    if (step) this.done.push(this.replay(step, step.from, step.to, step.activeAfter));
  }

  /** As a merge, which keeps what was typed, run or received since. */
  private replay(step: Step, from: Cell[], to: Cell[], active: string): Step {
    this.document.change(({ cells }) => ({ cells: mergeCells(from, cells, to).cells }));
    this.goTo(active || undefined);
    return step;
  }

  private apply(to: Cell[], active = this.active.peek()?.id, at?: Focus["at"]): void {
    this.done.push({ from: this.cells, to, activeBefore: this.active.peek()?.id ?? "", activeAfter: active ?? "" });
    this.done.splice(0, this.done.length - MAX_UNDO);
    this.undone.length = 0;
    batch(() => {
      this.document.change(() => ({ cells: to }));
      this.goTo(active, at);
    });
  }

  private indexOf(id?: string): number {
    return this.cells.findIndex((cell) => cell.id === id);
  }
}
