// Tab completes and Shift+Tab explains, both by asking the kernel.

import { acceptCompletion, autocompletion, startCompletion, type CompletionSource } from "@codemirror/autocomplete";
import { indentLess, indentMore } from "@codemirror/commands";
import { Prec, StateEffect, StateField, type Extension } from "@codemirror/state";
import { EditorView, keymap, showTooltip, type Tooltip } from "@codemirror/view";
import type { Kernel } from "../model/kernel";
import { ansiNodes } from "../output/ansi";

const MAX_HELP_CHARS = 20_000;

const setHelp = StateEffect.define<Tooltip | null>();
const help = StateField.define<Tooltip | null>({
  create: () => null,
  update(shown, change) {
    for (const effect of change.effects) if (effect.is(setHelp)) return effect.value;
    return change.docChanged || change.selection ? null : shown;
  },
  provide: (field) => showTooltip.from(field),
});

function wantsIndent({ state }: EditorView): boolean {
  const { empty, head } = state.selection.main;
  return !empty || !state.sliceDoc(state.doc.lineAt(head).from, head).trim();
}

function completions(kernel: Kernel): CompletionSource {
  return async ({ state, pos, explicit, view }) => {
    const found = explicit && (await kernel.complete(state.doc.toString(), pos));
    if (!found) return null;
    const { matches, types, to } = found;
    const from = Math.min(found.from, pos);
    if (matches[0] && matches.length === 1 && view?.state.doc === state.doc) {
      view.dispatch({
        changes: { from, to: Math.max(to, from), insert: matches[0] },
        selection: { anchor: from + matches[0].length },
      });
      return null;
    }
    const options = matches.map((label) => ({ label, detail: types.get(label)?.replace("<unknown>", "") }));
    return { from, options, validFor: (text) => /^[\w.]*$/.test(text) && !text.endsWith(".") };
  };
}

async function explain(view: EditorView, kernel: Kernel): Promise<void> {
  const { doc, selection } = view.state;
  const text = await kernel.inspect(doc.toString(), selection.main.head);
  if (!text || view.state.doc !== doc) return;
  const dom = Object.assign(document.createElement("pre"), { className: "help", role: "status" });
  dom.append(ansiNodes(text.slice(0, MAX_HELP_CHARS)));
  dom.onmousedown = (event) => event.preventDefault();
  view.dispatch({ effects: setHelp.of({ pos: selection.main.head, create: () => ({ dom }) }) });
}

function closeHelp(view: EditorView): boolean {
  const open = view.state.field(help) !== null;
  if (open) view.dispatch({ effects: setHelp.of(null) });
  return open;
}

export function assistance(kernel: Kernel): Extension {
  return [
    autocompletion({ override: [completions(kernel)], activateOnTyping: false, icons: false, interactionDelay: 0 }),
    help,
    EditorView.focusChangeEffect.of((_, focusing) => (focusing ? null : setHelp.of(null))),
    Prec.high(
      keymap.of([
        { key: "Escape", run: closeHelp },
        {
          key: "Tab",
          run: (view) => acceptCompletion(view) || (wantsIndent(view) ? indentMore(view) : startCompletion(view)),
          shift: (view) => (wantsIndent(view) ? indentLess(view) : Boolean(explain(view, kernel))),
        },
      ]),
    ),
  ];
}
