// The selection, and changes to the list of cells that can be undone.

import { batch, computed, signal } from "@preact/signals";
import type { SharedDocument } from "./document";
import { mergeCells } from "./merge";
import { asType, byId, cleared, newCell, newId, withRemoved, type Cell } from "./notebook";
import { cut, cutAgain, joined, type Parts } from "./seams";

const MAX_UNDO = 100;

/** One cell that was split into several, or merged from them. */
interface Seam extends Parts {
  wholeId: string;
  partIds: string[];
  /** Whether it is one cell after the step. */
  joins: boolean;
}

interface Step {
  from: Cell[];
  to: Cell[];
  activeBefore: string;
  activeAfter: string;
  seam?: Seam;
}

/** The step that takes this one back. It carries over what was typed since on either side of a seam. */
function reversed({ from, to, activeBefore, activeAfter, seam }: Step, now: Cell[]): Step {
  const back = { from: to, to: from, activeBefore: activeAfter, activeAfter: activeBefore };
  if (!seam) return back;
  const { wholeId, partIds, joins } = seam;
  const present = byId(now);
  const parts = joins
    ? cutAgain(seam, present.get(wholeId)?.source ?? joined(seam))
    : { gaps: seam.gaps, texts: partIds.map((id) => present.get(id)?.source ?? "") };
  const rewritten = (cells: Cell[], whole: boolean) =>
    cells.map((cell) => {
      const source = whole ? (cell.id === wholeId ? joined(parts) : undefined) : parts.texts[partIds.indexOf(cell.id)];
      return source === undefined ? cell : { ...cell, source };
    });
  return {
    ...back,
    from: rewritten(to, joins),
    to: rewritten(from, !joins),
    seam: { ...seam, ...parts, joins: !joins },
  };
}

/** Where the keyboard should go next: to a cell itself, or to a place in its text. */
export interface Focus {
  id: string;
  at?: "start" | "end" | "cursor";
}

/** Shared between notebooks. */
let clipboard: { cells: Cell[]; from?: Editing } = { cells: [] };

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

  constructor(private readonly document: Pick<SharedDocument, "cells" | "change">) {}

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

  /** Keeps the selection with a text that has moved to another cell, and the keyboard too if it was in it. */
  follow(moved: Map<string, string>, typing: boolean): void {
    const id = moved.get(this.active.peek()?.id ?? "");
    if (id && typing) this.goTo(id, "cursor");
    else if (id) this.select(id);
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
    clipboard = { cells: this.selected.peek(), from: this };
  }

  /** A cell that was cut from this notebook is itself again, and so gets its output if it is running. */
  paste(index: number): void {
    const copies = clipboard.cells.map((cell) => {
      const wasCut = clipboard.from === this && this.indexOf(cell.id) < 0;
      return wasCut ? cell : { ...cell, id: newId(), metadata: cleared(cell).metadata };
    });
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
    const texts = { texts: parts.map(({ source }) => source), gaps: parts.slice(1).map(() => "\n\n") };
    const whole = { ...cleared(parts[0]), source: joined(texts) };
    if (parts.some((part) => part.attachments))
      whole.attachments = Object.assign({}, ...parts.map((part) => part.attachments));
    const seam = { ...texts, wholeId: whole.id, partIds: parts.map(({ id }) => id), joins: true };
    this.apply(this.cells.toSpliced(this.above, parts.length, whole), whole.id, undefined, seam);
  }

  split(position: number): void {
    const cell = this.active.peek();
    if (!cell) return;
    const parts = cut(cell.source, [position]);
    const [before = "", after = ""] = parts.texts;
    const [head, tail] = [
      { ...cleared(cell), id: newId(), source: before },
      { ...cell, source: after },
    ];
    const seam = { ...parts, wholeId: cell.id, partIds: [head.id, tail.id], joins: false };
    this.apply(this.cells.toSpliced(this.index, 1, head, tail), tail.id, "start", seam);
  }

  undo(): void {
    const step = this.done.pop();
    if (step) this.undone.push(this.takeBack(step));
  }

  redo(): void {
    const step = this.undone.pop();
    if (step) this.done.push(this.takeBack(step));
  }

  /** As a merge, which keeps what was typed, run or received since. */
  private takeBack(step: Step): Step {
    const back = reversed(step, this.cells);
    this.replaceCells(mergeCells(back.from, this.cells, back.to).cells);
    this.goTo(back.activeAfter || undefined);
    return back;
  }

  private apply(to: Cell[], active = this.active.peek()?.id, at?: Focus["at"], seam?: Seam): void {
    const activeBefore = this.active.peek()?.id ?? "";
    this.done.push({ from: this.cells, to, activeBefore, activeAfter: active ?? "", seam });
    this.done.splice(0, this.done.length - MAX_UNDO);
    this.undone.length = 0;
    batch(() => {
      this.replaceCells(to);
      this.goTo(active, at);
    });
  }

  private replaceCells(cells: Cell[]): void {
    const staying = byId(cells);
    const removed = this.cells.filter(({ id }) => !staying.has(id)).map(({ id }) => id);
    this.document.change(({ notes }) => ({ cells, notes: withRemoved(notes, removed) }));
  }

  private indexOf(id?: string): number {
    return this.cells.findIndex((cell) => cell.id === id);
  }
}
