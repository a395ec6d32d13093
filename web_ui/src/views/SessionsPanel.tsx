import { mdiPlus } from "@mdi/js";
import { useEffect, useState } from "preact/hooks";
import { attempt } from "../model/notices";
import { create, hasMore, importNotebook, loadSessions, sessions, titleOf } from "../model/sessions";
import { account } from "../server/api";
import { mayPoll } from "../server/pace";
import type { Session } from "../server/types";
import { chooseFiles, Menu, Panel } from "./controls";
import { languageName } from "./format";
import { Rename, SessionEntry } from "./SessionEntry";

const POLL_MS = 4000;

export function chooseNotebook(): void {
  chooseFiles(([file]) => file && importNotebook(file), ".ipynb");
}

function matches(session: Session, search: string): boolean {
  const text = `${titleOf(session)} ${session.conversation_id ?? ""} ${languageName(session.language)}`;
  const plain = (words: string) => words.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
  return plain(search)
    .split(/\s+/)
    .every((word) => plain(text).includes(word));
}

export function SessionsPanel() {
  const [search, setSearch] = useState("");
  const [renamed, setRenamed] = useState<Session | null>(null);
  const found = sessions.value.filter((session) => matches(session, search));
  useEffect(() => {
    let [timer, mounted] = [0, true];
    async function poll(): Promise<void> {
      if (mayPoll()) await loadSessions().catch(() => {});
      if (mounted) timer = setTimeout(poll, POLL_MS);
    }
    void poll();
    return () => {
      mounted = false;
      clearTimeout(timer);
    };
  }, []);
  const items = [
    ...(account.value?.languages ?? []).map(({ name }) => ({
      label: `New ${languageName(name)} notebook`,
      run: () => create(name),
    })),
    null,
    { label: "Open an .ipynb file", run: chooseNotebook },
  ];
  return (
    <Panel title="Sessions" tools={<Menu icon={mdiPlus} label="New notebook" items={items} />}>
      {(sessions.value.length > 1 || search) && (
        <input
          type="search"
          aria-label="Search the sessions"
          placeholder="Search"
          value={search}
          onInput={(event) => setSearch(event.currentTarget.value)}
        />
      )}
      <ul>
        {found.map((session) => (
          <SessionEntry key={session.id} listed={session} onRename={() => setRenamed(session)} />
        ))}
      </ul>
      {renamed && <Rename session={renamed} onClose={() => setRenamed(null)} />}
      {search && !found.length && <p class="hint">None of the last {sessions.value.length} used has that name.</p>}
      {hasMore.value && (
        <button class="more" onClick={() => attempt("list sessions", () => loadSessions(true))}>
          {search ? "Search older sessions" : "Show older sessions"}
        </button>
      )}
      {!sessions.value.length && (
        <p class="hint">
          Your notebooks appear here, and so do the conversations of models and agents that use this key.
        </p>
      )}
    </Panel>
  );
}
