import { mdiPlus } from "@mdi/js";
import { useEffect } from "preact/hooks";
import { attempt } from "../model/notices";
import { drawer } from "../model/preferences";
import { create, current, hasMore, importNotebook, loadSessions, sessions, titleOf } from "../model/sessions";
import { account } from "../server/api";
import { mayPoll } from "../server/pace";
import type { Session } from "../server/types";
import { chooseFiles, Menu, Panel } from "./controls";
import { ago, languageName } from "./format";

const POLL_MS = 4000;

export function chooseNotebook(): void {
  chooseFiles(([file]) => file && importNotebook(file), ".ipynb");
}

function Entry({ listed }: { listed: Session }) {
  const open = current.value?.id === listed.id ? current.value : null;
  const session = open?.session.value ?? listed;
  const state = open?.state.value ?? session.state;
  return (
    <li>
      <a href={`#${session.id}`} aria-current={open ? "page" : undefined} onClick={() => (drawer.value = null)}>
        <span class={`state ${state}`} title={state} />
        <span class="name">{titleOf(session)}</span>
        {session.conversation_id && <span class="tag">chat</span>}
        <small>
          {languageName(session.language)} ·{" "}
          {state === "ended" || state === "busy" ? state : ago(session.last_activity)}
        </small>
      </a>
    </li>
  );
}

export function SessionsPanel() {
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
      <ul>
        {sessions.value.map((session) => (
          <Entry key={session.id} listed={session} />
        ))}
      </ul>
      {hasMore.value && (
        <button class="more" onClick={() => attempt("list sessions", () => loadSessions(true))}>
          Show older sessions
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
