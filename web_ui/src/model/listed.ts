// What a person can do to a session from the list, whether or not it is open.

import { request } from "../server/api";
import type { Session } from "../server/types";
import { SharedDocument } from "./document";
import { eraseDrafts } from "./drafts";
import { attempt, confirm } from "./notices";
import { close, current, loadSessions, noteName, sessions, show, titleOf, workspaces } from "./sessions";

export async function rename({ id }: Session, name: string): Promise<void> {
  const open = workspaces.peek().find((workspace) => workspace.id === id);
  const document = open?.document ?? new SharedDocument(id);
  await attempt("rename the notebook", async () => {
    if (!open) await document.load();
    document.change(({ notes }) => ({ notes: { ...notes, name } }));
    await document.flush();
    noteName(id, name);
  });
  if (!open) document.close();
}

export async function erase(session: Session): Promise<void> {
  const { id } = session;
  const text = `The notebook, history and files of “${titleOf(session)}” are erased for good.`;
  if (!(await confirm({ title: "Erase the session?", text, choices: ["Erase"], danger: true }))) return;
  const open = workspaces.peek().find((workspace) => workspace.id === id);
  if (open) open.task.value = "Erasing";
  const erased = await attempt("erase the session", () => request("DELETE", `v1/sessions/${id}?purge=true`));
  if (open) open.task.value = "";
  if (!erased) return;
  const wasShown = current.peek()?.id === id || location.hash === `#${id}`;
  if (open) close(open);
  eraseDrafts(id);
  sessions.value = sessions.peek().filter((other) => other.id !== id);
  if (wasShown) show();
  else loadSessions().catch(() => {});
}
