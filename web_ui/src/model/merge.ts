// Three-way merging of notebooks. No text that either side wrote is ever dropped.

import { byId, cleared, newId, same, withRemoved, type Cell, type Notebook } from "./notebook";
import { mergeText } from "./text";

function pick<T>(base: T, mine: T, theirs: T): T {
  return same(base, mine) && !same(mine, theirs) ? theirs : mine;
}

/** Its text is mine if the two conflict. */
function mergeCell(base: Cell | undefined, mine: Cell, theirs: Cell): { cell: Cell; conflict: boolean } {
  if (same(mine, theirs) || same(base, theirs)) return { cell: mine, conflict: false };
  const version = (cell: Cell) => cell.metadata.kernelgate?.version ?? 0;
  const rest = (cell?: Cell) => ({ ...cell, source: "" });
  const ranLater = version(theirs) > version(mine) && version(theirs) !== version(base ?? mine);
  const chosen = same(rest(base), rest(mine)) || ranLater ? theirs : mine;
  // A cell that both sides added came from a version, and the stored one may have been edited since.
  const source = mergeText(base?.source ?? (version(mine) ? mine.source : ""), mine.source, theirs.source);
  const cell = { ...chosen, source: source ?? mine.source };
  if (same(cell.outputs, mine.outputs)) cell.outputs = mine.outputs;
  return { cell, conflict: source === null };
}

/** The order of the side that moved cells, with the other side's new cells after their neighbours. */
function mergeOrder(base: string[], mine: string[], theirs: string[]): string[] {
  const shared = (ids: string[], others: string[]) => ids.filter(Set.prototype.has, new Set(others));
  const moved = !same(shared(mine, base), shared(base, mine));
  const [order, other] = moved ? [[...mine], theirs] : [[...theirs], mine];
  const placed = new Set(order);
  other.forEach((id, index) => {
    if (!placed.has(id)) order.splice(order.indexOf(other[index - 1] ?? "") + 1, 0, id);
  });
  return order;
}

/** `conflicts` has their text of each cell in which only mine could stay. */
export function mergeCells(base: Cell[], mine: Cell[], theirs: Cell[]) {
  const [old, here, there] = [byId(base), byId(mine), byId(theirs)];
  const conflicts = new Map<string, string>();
  const cells = mergeOrder([...old.keys()], [...here.keys()], [...there.keys()]).flatMap((id) => {
    const [before, own, other] = [old.get(id), here.get(id), there.get(id)];
    if (own && other) {
      const { cell, conflict } = mergeCell(before, own, other);
      if (conflict) conflicts.set(id, other.source);
      return [cell];
    }
    // It is new, or one side deleted it. An edit outweighs a deletion.
    const only = (own ?? other) as Cell;
    return before?.source === only.source ? [] : [only];
  });
  return { cells, conflicts };
}

/**
 * Where texts conflict, theirs stays in its cell and mine moves to a new one below, whose id `moved` gives.
 * So two people who go on typing do so in a cell each, and conflict no more.
 */
export function merge(base: Notebook, mine: Notebook, theirs: Notebook) {
  const merged = mergeCells(base.cells, mine.cells, theirs.cells);
  const moved = new Map<string, string>();
  const cells = merged.cells.flatMap((cell) => {
    const source = merged.conflicts.get(cell.id);
    if (source === undefined) return [cell];
    const copy = { ...cleared(cell), id: newId() };
    moved.set(cell.id, copy.id);
    return [{ ...cell, source }, copy];
  });
  const name = pick(base.notes.name, mine.notes.name, theirs.notes.name);
  const removedHere = mine.notes.removed?.filter((id) => !base.notes.removed?.includes(id)) ?? [];
  const notes = withRemoved({ ...theirs.notes, name }, removedHere);
  if (mine.notes.session_id) {
    const comparable = mine.notes.session_id === theirs.notes.session_id;
    notes.session_id = mine.notes.session_id;
    for (const mark of ["seen", "seq"] as const) {
      notes[mark] = Math.max(mine.notes[mark] ?? 0, (comparable && theirs.notes[mark]) || 0);
    }
  }
  return { notebook: { notes, cells }, moved };
}
