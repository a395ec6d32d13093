// Edits that the server has not confirmed, kept in the browser for the next page that opens the session.

import { byId, newId, type Notebook } from "./notebook";

export interface Draft {
  base: Notebook;
  sent: Notebook | null;
  mine: Notebook;
}

const PREFIX = "kernelgate.draft.";
const TAB = newId();

/** Outputs would not fit, and the server's record has them. */
function light({ notes, cells }: Notebook): Notebook {
  return {
    notes: { name: notes.name, save: notes.save },
    cells: cells.map((cell) => ({ ...cell, outputs: undefined, attachments: undefined })),
  };
}

/** Each cell that is stored gives all but its text. */
function filled(notebook: Notebook, stored: Notebook): Notebook {
  const known = byId(stored.cells);
  const cells = notebook.cells.map((cell) => {
    const whole = known.get(cell.id);
    if (whole?.cell_type === cell.cell_type) return { ...whole, source: cell.source };
    return cell.cell_type === "code" ? { ...cell, outputs: [] } : cell;
  });
  return { ...notebook, cells };
}

export function keepDraft(sessionId: string, { base, sent, mine }: Draft): boolean {
  const draft = { base: light(base), sent: sent && light(sent), mine: light(mine) };
  try {
    localStorage.setItem(`${PREFIX}${sessionId}.${TAB}`, JSON.stringify(draft));
    return true;
  } catch {
    return false;
  }
}

export function dropDraft(sessionId: string): void {
  localStorage.removeItem(`${PREFIX}${sessionId}.${TAB}`);
}

function keys(sessionId: string): string[] {
  return Object.keys(localStorage).filter((key) => key.startsWith(PREFIX + sessionId));
}

export function takeDrafts(sessionId: string, stored: Notebook): Draft[] {
  return keys(sessionId).map((key) => {
    const { base, sent, mine }: Draft = JSON.parse(localStorage.getItem(key) as string);
    localStorage.removeItem(key);
    return { base: filled(base, stored), sent: sent && filled(sent, stored), mine: filled(mine, stored) };
  });
}

/** Without an id, those of every session. */
export function eraseDrafts(sessionId = ""): void {
  for (const key of keys(sessionId)) localStorage.removeItem(key);
}
