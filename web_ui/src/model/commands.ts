// Commands on cells, with Jupyter's keys for command mode.

import { signal } from "@preact/signals";
import { interrupt, restart } from "./actions";
import { newCell } from "./notebook";
import { attempt } from "./notices";
import { lineNumbers } from "./preferences";
import type { Workspace } from "./workspace";

export const showKeys = signal(false);

export function runSelected(workspace: Workspace, then: "stay" | "advance" | "insert"): void {
  const { editing } = workspace;
  workspace.run(editing.selected.peek());
  const next = editing.cells[editing.below];
  if (then === "stay") editing.goTo();
  else if (then === "advance" && next) editing.goTo(next.id);
  else editing.insert(editing.below, newCell(), "start");
}

export function toggleOutput({ editing }: Workspace): void {
  editing.changeSelected((cell) => {
    return cell.outputs?.length
      ? { ...cell, metadata: { ...cell.metadata, collapsed: !cell.metadata.collapsed } }
      : cell;
  });
}

export function save(workspace: Workspace): void {
  void attempt("save", () => workspace.document.flush());
}

export interface Command {
  /** A space parts two strokes. */
  keys: string[];
  label: string;
  run(workspace: Workspace, key: string): unknown;
}

export const COMMANDS: Command[] = [
  { keys: ["Shift+Enter"], label: "Run and go to the next cell", run: (w) => runSelected(w, "advance") },
  { keys: ["Ctrl+Enter"], label: "Run", run: (w) => runSelected(w, "stay") },
  { keys: ["Alt+Enter"], label: "Run and add a cell", run: (w) => runSelected(w, "insert") },
  { keys: ["Enter"], label: "Edit the cell", run: (w) => w.editing.goTo(undefined, "cursor") },
  { keys: ["Up", "K"], label: "Previous cell", run: (w) => w.editing.step(-1) },
  { keys: ["Down", "J"], label: "Next cell", run: (w) => w.editing.step(1) },
  { keys: ["Shift+Up", "Shift+K"], label: "Select upwards", run: (w) => w.editing.step(-1, undefined, true) },
  { keys: ["Shift+Down", "Shift+J"], label: "Select downwards", run: (w) => w.editing.step(1, undefined, true) },
  { keys: ["Ctrl+Shift+Up"], label: "Move up", run: (w) => w.editing.move(-1) },
  { keys: ["Ctrl+Shift+Down"], label: "Move down", run: (w) => w.editing.move(1) },
  { keys: ["A"], label: "Add a cell above", run: (w) => w.editing.insert(w.editing.above) },
  { keys: ["B"], label: "Add a cell below", run: (w) => w.editing.insert(w.editing.below) },
  { keys: ["D D"], label: "Delete", run: (w) => w.editing.remove() },
  { keys: ["X"], label: "Cut", run: (w) => [w.editing.copy(), w.editing.remove()] },
  { keys: ["C"], label: "Copy", run: (w) => w.editing.copy() },
  { keys: ["V"], label: "Paste below", run: (w) => w.editing.paste(w.editing.below) },
  { keys: ["Shift+V"], label: "Paste above", run: (w) => w.editing.paste(w.editing.above) },
  { keys: ["Z"], label: "Undo", run: (w) => w.editing.undo() },
  { keys: ["Shift+Z"], label: "Redo", run: (w) => w.editing.redo() },
  { keys: ["Shift+M"], label: "Merge cells", run: (w) => w.editing.join() },
  { keys: ["Y"], label: "Make it code", run: (w) => w.editing.setType("code") },
  { keys: ["M"], label: "Make it Markdown", run: (w) => w.editing.setType("markdown") },
  { keys: ["R"], label: "Make it raw", run: (w) => w.editing.setType("raw") },
  { keys: [..."123456"], label: "Make it a heading", run: (w, key) => w.editing.setHeading(Number(key)) },
  { keys: ["O"], label: "Hide or show the output", run: toggleOutput },
  { keys: ["Shift+L"], label: "Line numbers", run: () => (lineNumbers.value = !lineNumbers.value) },
  { keys: ["I I"], label: "Interrupt", run: interrupt },
  { keys: ["0 0"], label: "Restart", run: (w) => restart(w) },
  { keys: ["H"], label: "Show these keys", run: () => (showKeys.value = true) },
];

const CHORD_MS = 1000;
let previous = { stroke: "", at: 0 };

/** Gives false if the key means nothing here. */
export function obey(workspace: Workspace, event: KeyboardEvent): boolean {
  const name = event.key.length === 1 ? event.key.toUpperCase() : event.key.replace("Arrow", "");
  // Some layouts need Shift for a digit.
  const shift = event.shiftKey && !/^\d$/.test(name);
  const held = [(event.ctrlKey || event.metaKey) && "Ctrl", event.altKey && "Alt", shift && "Shift"];
  const stroke = [...held.filter(Boolean), name].join("+");
  const chord = event.timeStamp - previous.at < CHORD_MS && !event.repeat ? `${previous.stroke} ${stroke}` : "";
  const command = COMMANDS.find(({ keys }) => keys.includes(chord) || keys.includes(stroke));
  previous = { stroke: command ? "" : stroke, at: event.timeStamp };
  command?.run(workspace, stroke);
  return Boolean(command);
}
