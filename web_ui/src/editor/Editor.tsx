// A cell's text. It is plain highlighted text until the cell comes near the window.

import { closeBrackets, closeBracketsKeymap } from "@codemirror/autocomplete";
import { defaultKeymap, history, historyField, historyKeymap, indentWithTab } from "@codemirror/commands";
import { bracketMatching, indentOnInput, syntaxHighlighting } from "@codemirror/language";
import { highlightSelectionMatches, selectNextOccurrence } from "@codemirror/search";
import { Compartment, EditorState, Prec, Transaction, type Extension } from "@codemirror/state";
import { drawSelection, EditorView, keymap, lineNumbers, placeholder, tooltips } from "@codemirror/view";
import { useLayoutEffect, useRef } from "preact/hooks";
import { runSelected } from "../model/commands";
import type { Focus } from "../model/editing";
import type { Cell } from "../model/notebook";
import * as preferences from "../model/preferences";
import { changesBetween } from "../model/text";
import type { Workspace } from "../model/workspace";
import { useNear } from "../views/near";
import { assistance } from "./assistance";
import { highlighter, support } from "./languages";

const nonce = document.querySelector("script")?.nonce ?? "";
const gutter = new Compartment();

const MAX_PUT_AWAY = 200;
const FIELDS = { history: historyField };
/** By cell id, the text, cursor and undo history of editors that are gone, as when Markdown is rendered. */
const putAway = new WeakMap<Workspace, Map<string, unknown>>();

function cellKeys(workspace: Workspace): Extension {
  const { editing } = workspace;
  const always = (action: (view: EditorView) => unknown) => (view: EditorView) => {
    action(view);
    return true;
  };
  const leave = (forward: boolean) => (view: EditorView) => {
    const { main } = view.state.selection;
    const top = (position: number) => view.coordsAtPos(position)?.top;
    const atEdge = main.empty && top(main.head) === top(forward ? view.state.doc.length : 0);
    return atEdge && editing.step(forward ? 1 : -1, forward ? "start" : "end");
  };
  return [
    Prec.high(
      keymap.of([
        { key: "Shift-Enter", run: always(() => runSelected(workspace, "advance")) },
        { key: "Ctrl-Enter", run: always(() => runSelected(workspace, "stay")) },
        { key: "Cmd-Enter", run: always(() => runSelected(workspace, "stay")) },
        { key: "Alt-Enter", run: always(() => runSelected(workspace, "insert")) },
        { key: "Ctrl-Shift--", run: always((view) => editing.split(view.state.selection.main.head)) },
      ]),
    ),
    keymap.of([
      { key: "Escape", run: always(() => editing.goTo()) },
      { key: "ArrowUp", run: leave(false) },
      { key: "ArrowDown", run: leave(true) },
      { key: "Mod-d", run: selectNextOccurrence, preventDefault: true },
      ...closeBracketsKeymap,
      ...defaultKeymap,
      ...historyKeymap,
      indentWithTab,
    ]),
  ];
}

function extensions(workspace: Workspace, { id, cell_type: type }: Cell): Extension {
  const isCode = type === "code";
  return [
    EditorView.cspNonce.of(nonce),
    EditorView.contentAttributes.of({ "aria-label": `Source of the ${type} cell. Escape leaves it.`, tabindex: "-1" }),
    EditorState.allowMultipleSelections.of(true),
    tooltips({ parent: document.body }),
    support(isCode ? workspace.session.peek().language : type),
    isCode ? [assistance(workspace.kernel), closeBrackets(), bracketMatching(), indentOnInput()] : [],
    type === "markdown" ? placeholder("Markdown, with $maths$") : [],
    cellKeys(workspace),
    gutter.of([]),
    history(),
    drawSelection(),
    highlightSelectionMatches(),
    syntaxHighlighting(highlighter),
    EditorView.updateListener.of(({ docChanged, state, transactions }) => {
      if (!docChanged || transactions.some((each) => each.annotation(Transaction.remote))) return;
      workspace.document.changeCell(id, (cell) => ({ ...cell, source: state.doc.toString() }));
    }),
  ];
}

/** Replaces only what differs, so that the cursor stays where it is. */
function show(view: EditorView, source: string): void {
  const [old, text] = [view.state.doc.toString(), source.replace(/\r\n?/g, "\n")];
  if (old === text) return;
  // Undo is for what was typed here. Taking back a split would leave its text in two cells.
  const annotations = [Transaction.remote.of(true), Transaction.addToHistory.of(false)];
  view.dispatch({ changes: changesBetween(old, text), annotations });
}

function open(workspace: Workspace, cell: Cell, parent: Element): EditorView {
  const earlier = putAway.get(workspace)?.get(cell.id);
  const config = { doc: cell.source, extensions: extensions(workspace, cell) };
  const state = earlier ? EditorState.fromJSON(earlier, config, FIELDS) : EditorState.create(config);
  const view = new EditorView({ parent, state });
  show(view, cell.source);
  return view;
}

function close(workspace: Workspace, id: string, view: EditorView): void {
  const states = putAway.get(workspace) ?? new Map<string, unknown>();
  states.delete(id);
  states.set(id, view.state.toJSON(FIELDS));
  for (const oldest of [...states.keys()].slice(0, -MAX_PUT_AWAY)) states.delete(oldest);
  putAway.set(workspace, states);
  view.destroy();
}

export function Editor({ workspace, cell, focus }: { workspace: Workspace; cell: Cell; focus: Focus | null }) {
  const [box, near] = useNear<HTMLDivElement>();
  const view = useRef<EditorView | null>(null);
  const live = near || Boolean(focus?.at) || view.current !== null;
  const numbered = preferences.lineNumbers.value;

  useLayoutEffect(() => {
    if (!live || !box.current) return;
    const opened = (view.current = open(workspace, cell, box.current));
    return () => close(workspace, cell.id, opened);
  }, [live]);

  useLayoutEffect(() => {
    // The document may be ahead of this render, if keys came fast.
    const now = workspace.document.notebook.peek().cells.find(({ id }) => id === cell.id);
    if (view.current && now) show(view.current, now.source);
  }, [cell.source]);

  useLayoutEffect(
    () => view.current?.dispatch({ effects: gutter.reconfigure(numbered ? lineNumbers() : []) }),
    [live, numbered],
  );

  useLayoutEffect(() => {
    if (!focus?.at || !view.current) return;
    const anchor = { start: 0, end: view.current.state.doc.length, cursor: view.current.state.selection.main.head }[
      focus.at
    ];
    view.current.focus();
    view.current.dispatch({ selection: { anchor }, scrollIntoView: true });
    workspace.editing.focus.value = null;
  }, [focus]);

  return (
    <div class="source" ref={box}>
      {!live && <pre>{`${cell.source}\n`}</pre>}
    </div>
  );
}
