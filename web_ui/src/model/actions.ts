// What a person can do to a session as a whole.

import { account, download, post, refusedWith, request } from "../server/api";
import type { Session } from "../server/types";
import { SharedDocument } from "./document";
import { eraseDrafts } from "./drafts";
import { attempt, confirm, notify } from "./notices";
import { close, show, titleOf, workspaces } from "./sessions";
import type { Workspace } from "./workspace";

async function perform<T>(workspace: Workspace, doing: string, what: string, action: () => Promise<T>) {
  if (workspace.task.peek()) return undefined;
  workspace.task.value = doing;
  const result = await attempt(what, action);
  workspace.task.value = "";
  return result;
}

export async function interrupt(workspace: Workspace): Promise<void> {
  workspace.queue.cancel();
  if (workspace.asking.running.peek()) workspace.asking.cancel();
  else await attempt("interrupt the cell", () => post(`${workspace.path}/interrupt`));
}

export async function restart(workspace: Workspace, thenRunAll = false): Promise<void> {
  const text = "Its variables go. Files stay, and the history can bring the variables back.";
  const choices = [thenRunAll ? "Restart and run all" : "Restart"];
  if (!(await confirm({ title: "Restart the kernel?", text, choices }))) return;
  workspace.queue.clear();
  const session = await perform(workspace, "Restarting", "restart", () => post<Session>(`${workspace.path}/restart`));
  if (!session) return;
  workspace.arrive(session);
  if (thenRunAll) workspace.run(workspace.document.cells);
}

/** Cells run again only with the user's consent, since they may have side effects. */
async function travel(path: string, body: { version?: number; budget?: object }): Promise<Session | null> {
  try {
    return await post(path, body);
  } catch (error) {
    if (!refusedWith(error, 409) || error.details.nearest_version === undefined) throw error;
    const nearest = error.details.nearest_version;
    const [instead, again] = [`Use version ${nearest}`, "Run them again"];
    const choice = await confirm({
      title: `Version ${body.version} has no checkpoint`,
      text: `To get there, the cells ${nearest ? `after version ${nearest}` : "that led to it"} must run again, side effects and all.`,
      choices: nearest ? [instead, again] : [again],
    });
    return choice === null
      ? null
      : post(path, { ...body, ...(choice === again ? { replay: true } : { version: nearest }) });
  }
}

export async function goBack(workspace: Workspace, version: number): Promise<void> {
  if (workspace.busy.peek()) return notify("A cell is running. Wait for it, or interrupt it.");
  const session = await perform(workspace, "Going back", "go back", () =>
    travel(`${workspace.path}/rollback`, { version }),
  );
  if (!session) return;
  workspace.arrive(session);
  notify(
    `Variables and files are as they were ${session.version ? `after version ${session.version}` : "at the start"}.`,
  );
}

/** Asks for a person's budget. Where the key's policy allows less, the session's own figure stays. */
async function forkWith(path: string, version?: number, budget?: object): Promise<Session | null> {
  try {
    return await travel(`${path}/fork`, { version, budget });
  } catch (error) {
    const field = refusedWith(error, 422) && error.details.field;
    const allowed = Object.entries(budget ?? {}).filter(([name]) => `budget.${name}` !== field);
    if (allowed.length === Object.keys(budget ?? {}).length) throw error;
    return forkWith(path, version, Object.fromEntries(allowed));
  }
}

/** A fork of a model's or an ended session gets a person's budget and time limit. */
export async function fork(workspace: Workspace, version?: number): Promise<void> {
  const source = workspace.session.peek();
  const person = source.conversation_id || source.end_reason ? account.peek() : null;
  await perform(workspace, "Forking", "fork the session", async () => {
    await workspace.document.flush();
    const made = await forkWith(workspace.path, version, person?.budget);
    if (!made) return;
    const copy = new SharedDocument(made.id);
    try {
      if (person) {
        const change = request("PATCH", `v1/sessions/${made.id}`, { limits: { timeout_s: person.limits.timeout_s } });
        await change.catch((error) => refusedWith(error, 422) || Promise.reject(error));
      }
      await copy.load();
      const name = `${titleOf(source).replace(/ \(fork[^)]*\)$/, "")} (fork at ${made.version})`;
      copy.change(({ notes }) => ({ notes: { ...notes, name } }));
      await copy.flush();
    } finally {
      copy.close();
      show(made.id);
    }
  });
}

export async function takeOver(workspace: Workspace): Promise<void> {
  await interrupt(workspace);
  await fork(workspace);
}

export async function end(workspace: Workspace): Promise<void> {
  const text = "Its sandbox stops and nobody can run more cells in it. You can still read it and fork it.";
  if (!(await confirm({ title: "End the session?", text, choices: ["End session"], danger: true }))) return;
  await perform(workspace, "Ending", "end the session", () => request("DELETE", workspace.path));
}

export async function erase(workspace: Workspace): Promise<void> {
  const text = "Its notebook, history and files are erased for good.";
  if (!(await confirm({ title: "Erase the session?", text, choices: ["Erase"], danger: true }))) return;
  if (
    await perform(workspace, "Erasing", "erase the session", () => request("DELETE", `${workspace.path}?purge=true`))
  ) {
    close(workspace);
    eraseDrafts(workspace.id);
    show();
  }
}

export async function doubleMemory(workspace: Workspace): Promise<void> {
  const limits = { memory_mb: 2 * workspace.session.peek().limits.memory_mb };
  const response = await attempt("raise the memory limit", () => request("PATCH", workspace.path, { limits }));
  if (response) workspace.arrive(await response.json());
}

export async function exportNotebook(workspace: Workspace): Promise<void> {
  await attempt("export the notebook", async () => {
    await workspace.document.flush();
    download(`${workspace.path}/document/export`);
  });
}

export async function signOut(): Promise<void> {
  await attempt("sign out", async () => {
    await Promise.all(workspaces.peek().map((workspace) => workspace.erased.peek() || workspace.document.flush()));
    await request("DELETE", "ui/account");
    workspaces.peek().forEach(close);
    eraseDrafts();
    sessionStorage.clear();
    location.replace(location.pathname);
  });
}
