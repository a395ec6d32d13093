// Three-way merging of notebooks. No text that either side wrote is ever dropped.

import { diff3Merge } from "node-diff3";
import { byId, newCell, same, type Cell, type Notebook } from "./notebook";

function pick<T>(base: T, mine: T, theirs: T): T {
  return same(base, mine) && !same(mine, theirs) ? theirs : mine;
}

/** Null if both sides changed the same lines. */
function mergeText(base: string, mine: string, theirs: string): string | null {
  if (mine === theirs || base === theirs) return mine;
  if (base === mine) return theirs;
  const regions = diff3Merge(mine.split("\n"), base.split("\n"), theirs.split("\n"));
  return regions.every((region) => region.ok) ? regions.flatMap((region) => region.ok).join("\n") : null;
}

/** Gives two cells if their texts conflict. */
function mergeCell(base: Cell | undefined, mine: Cell, theirs: Cell): Cell[] {
  if (same(mine, theirs) || same(base, theirs)) return [mine];
  const version = (cell: Cell) => cell.metadata.kernelgate?.version ?? 0;
  const rest = (cell?: Cell) => ({ ...cell, source: "" });
  const ranLater = version(theirs) > version(mine) && version(theirs) !== version(base ?? mine);
  const chosen = same(rest(base), rest(mine)) || ranLater ? theirs : mine;
  // A cell that both sides added came from a version, and the stored one may have been edited since.
  const source = mergeText(base?.source ?? (version(mine) ? mine.source : ""), mine.source, theirs.source);
  const merged = { ...chosen, source: source ?? mine.source };
  if (same(merged.outputs, mine.outputs)) merged.outputs = mine.outputs;
  return source === null ? [merged, newCell(theirs.cell_type, theirs.source)] : [merged];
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

export function mergeCells(base: Cell[], mine: Cell[], theirs: Cell[]): { cells: Cell[]; conflicts: number } {
  const [old, here, there] = [byId(base), byId(mine), byId(theirs)];
  let conflicts = 0;
  const cells = mergeOrder([...old.keys()], [...here.keys()], [...there.keys()]).flatMap((id) => {
    const [before, own, other] = [old.get(id), here.get(id), there.get(id)];
    if (own && other) {
      const merged = mergeCell(before, own, other);
      conflicts += merged.length - 1;
      return merged;
    }
    // It is new, or one side deleted it. An edit outweighs a deletion.
    const only = (own ?? other) as Cell;
    return before?.source === only.source ? [] : [only];
  });
  return { cells, conflicts };
}

export function merge(base: Notebook, mine: Notebook, theirs: Notebook): { notebook: Notebook; conflicts: number } {
  const { cells, conflicts } = mergeCells(base.cells, mine.cells, theirs.cells);
  const notes = { ...theirs.notes, name: pick(base.notes.name, mine.notes.name, theirs.notes.name) };
  if (mine.notes.session_id) {
    const comparable = mine.notes.session_id === theirs.notes.session_id;
    notes.session_id = mine.notes.session_id;
    for (const mark of ["seen", "seq"] as const) {
      notes[mark] = Math.max(mine.notes[mark] ?? 0, (comparable && theirs.notes[mark]) || 0);
    }
  }
  return { notebook: { notes, cells }, conflicts };
}
