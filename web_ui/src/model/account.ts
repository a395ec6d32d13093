// Signing in and out, in step with the browser's other tabs.

import { effect, signal, untracked } from "@preact/signals";
import { account, adopt, briefly, keyId, readAccount, refusedWith, request, retired, send } from "../server/api";
import { SharedDocument } from "./document";
import { draftedSessions, eraseDrafts } from "./drafts";
import { confirm, explain, listed } from "./notices";
import { close, workspaces } from "./sessions";

/** Holds the XSRF token of a cookie that the server has yet to revoke. No script can delete the cookie itself. */
const UNREVOKED = "kernelgate.unrevoked";
const RETRY_MS = 3000;

type News = "signed in" | "signed out" | "signed out, without drafts";

export const revoking = signal(false);
const otherTabs = new BroadcastChannel("kernelgate.account");

function tell(news: News): void {
  otherTabs.postMessage(news);
}

otherTabs.onmessage = ({ data }: MessageEvent<News>) => {
  if (data === "signed in") readAccount().catch(() => {});
  else if (keyId()) leave(data === "signed out, without drafts");
};

effect(() => {
  if (!retired.value) return;
  untracked(() => {
    account.value = null;
    for (const workspace of workspaces.value) {
      workspace.document.keepDraft();
      close(workspace);
    }
    sessionStorage.clear();
    history.replaceState(null, "", location.pathname);
  });
});

function leave(discard: boolean): void {
  retired.value = true;
  if (discard) for (const id of draftedSessions(keyId()).keys()) eraseDrafts(id);
}

export async function signIn(key: string): Promise<void> {
  const found = await (await send("POST", "ui/account", "", { key })).json();
  // The new cookie has replaced that one.
  localStorage.removeItem(UNREVOKED);
  tell("signed in");
  adopt(found);
}

/** Gives what to tell the user if they are not signed in afterwards. */
export async function enter(token: string | null): Promise<string> {
  try {
    await finishRevoking();
    if (token) await signIn(token).catch((error) => refusedWith(error, 401) || Promise.reject(error));
    if (!account.peek() && !revoking.peek()) await readAccount();
    return "";
  } catch (error) {
    if (!refusedWith(error, 401)) return `Could not sign in: ${explain(error)}`;
    return token ? "That link has expired, or its key is not valid." : "";
  }
}

async function finishRevoking(): Promise<void> {
  const token = localStorage.getItem(UNREVOKED);
  try {
    // With a 403, the cookie is another by now.
    if (token)
      await send("DELETE", "ui/account", token).catch((error) => refusedWith(error, 403) || Promise.reject(error));
    localStorage.removeItem(UNREVOKED);
    revoking.value = false;
  } catch {
    revoking.value = true;
    setTimeout(finishRevoking, RETRY_MS);
  }
}

async function saveDraft(sessionId: string): Promise<void> {
  const document = new SharedDocument(sessionId);
  try {
    await document.load();
    await document.flush();
  } catch (error) {
    if (refusedWith(error, 404)) eraseDrafts(sessionId);
  } finally {
    document.close();
  }
}

/** Also what closed tabs left. Gives the names of the notebooks that could not be saved. */
async function saveEverything(): Promise<string[]> {
  const open = workspaces.peek().filter(({ erased }) => !erased.peek());
  const left = [...draftedSessions(keyId()).keys()].filter((id) => !open.some((each) => each.id === id));
  const saves = [...open.map(({ document }) => document.flush()), ...left.map(saveDraft)];
  await Promise.allSettled(saves.map(briefly));
  const unsaved = draftedSessions(keyId());
  for (const { id, document } of open) if (!document.saved.peek()) unsaved.set(id, document.notebook.peek().notes.name);
  return [...unsaved.values()].map((name) => `“${name || "Untitled"}”`);
}

export async function signOut(): Promise<void> {
  const unsaved = await saveEverything();
  const [discard, keep] = ["Discard them", "Keep them"];
  const fits = workspaces.peek().every(({ document }) => document.keepDraft());
  const text =
    `Edits to ${listed(unsaved)} could not be saved. This browser can keep them until this key opens the notebook again.` +
    (fits ? "" : " It has no room for all of them, so export the notebook first.");
  const choice = unsaved.length
    ? await confirm({ title: "Sign out with unsaved edits?", text, choices: [discard, keep] })
    : keep;
  if (!choice) return;
  const revoked = await briefly(request("DELETE", "ui/account")).then(Boolean, () => false);
  if (!revoked) localStorage.setItem(UNREVOKED, account.peek()?.xsrf ?? "");
  leave(choice === discard);
  tell(choice === discard ? "signed out, without drafts" : "signed out");
  if (revoked) location.replace(location.pathname);
  else await finishRevoking();
}
