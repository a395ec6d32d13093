// One session in the list, with its renaming and erasing.

import { mdiDeleteOutline, mdiPencilOutline } from "@mdi/js";
import { useState } from "preact/hooks";
import { erase, rename } from "../model/listed";
import { drawer } from "../model/preferences";
import { current, failure, followAddress, titleOf } from "../model/sessions";
import type { Session } from "../server/types";
import { Dialog, IconButton } from "./controls";
import { ago, languageName } from "./format";

export function Rename({ session, onClose }: { session: Session; onClose(): void }) {
  const [title] = useState(titleOf(session));
  const [name, setName] = useState(title);
  function onSubmit(event: Event): void {
    event.preventDefault();
    void rename(session, name.trim());
    onClose();
  }
  return (
    <Dialog title={`Rename “${title}”`} onClose={onClose}>
      <form class="rename" onSubmit={onSubmit}>
        <input
          aria-label="New name"
          maxLength={200}
          value={name}
          onFocus={(event) => event.currentTarget.select()}
          onInput={(event) => setName(event.currentTarget.value)}
        />
        <div class="choices">
          <button type="button" onClick={onClose}>
            Cancel
          </button>
          <button class="primary">Rename</button>
        </div>
      </form>
    </Dialog>
  );
}

export function SessionEntry({ listed, onRename }: { listed: Session; onRename(): void }) {
  const open = current.value?.id === listed.id ? current.value : null;
  const session = open?.session.value ?? listed;
  const [state, title] = [open?.state.value ?? session.state, titleOf(session)];
  function onClick(): void {
    drawer.value = null;
    // The address stays the same when this is the one that failed to open.
    if (failure.peek() && location.hash === `#${session.id}`) void followAddress();
  }
  return (
    <li class="row">
      <a href={`#${session.id}`} title={title} aria-current={open ? "page" : undefined} onClick={onClick}>
        <span class={`state ${state}`} title={state} />
        <span class="name">{title}</span>
        {session.conversation_id && <span class="tag">chat</span>}
        <small>
          {languageName(session.language)} ·{" "}
          {state === "ended" || state === "busy" ? state : ago(session.last_activity)}
        </small>
      </a>
      <span class="on-hover">
        <IconButton icon={mdiPencilOutline} label={`Rename ${title}`} onClick={onRename} />
        <IconButton icon={mdiDeleteOutline} label={`Erase ${title}`} onClick={() => erase(session)} />
      </span>
    </li>
  );
}
