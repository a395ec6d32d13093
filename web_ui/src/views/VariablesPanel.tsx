import { mdiRefresh } from "@mdi/js";
import { attempt } from "../model/notices";
import type { Workspace } from "../model/workspace";
import { IconButton, Panel } from "./controls";

export function VariablesPanel({ workspace }: { workspace: Workspace }) {
  const state = workspace.state.value;
  const variables = state === "ended" ? null : workspace.kernel.variables.value;
  const stale = workspace.staleVariables.value || workspace.kernel.listing.value;
  const disabled = state === "ended" || workspace.busy.value || workspace.asking.running.value;
  const refresh = () => attempt("list the variables", () => workspace.listVariables());
  const absent = {
    idle: workspace.kernel.listing.value ? "Asking the kernel…" : "Not listed yet.",
    busy: "They are listed once the kernel is free.",
    hibernated: "The kernel is asleep. Running a cell or refreshing this list wakes it.",
    ended: "The session has ended. A fork brings its variables back.",
  };
  return (
    <Panel
      title="Variables"
      tools={<IconButton icon={mdiRefresh} label="Refresh the variables" disabled={disabled} onClick={refresh} />}
    >
      {variables?.length ? (
        <dl class={stale ? "stale" : ""}>
          {variables.map(({ name, type, shape, value, changed }) => (
            <div key={name} class={changed ? "changed" : ""}>
              <dt>{name}</dt>
              <dd class="type">{shape ? `${type} ${shape.startsWith("(") ? shape : `(${shape})`}` : type}</dd>
              {value && (
                <dd class="value" title={value}>
                  {value}
                </dd>
              )}
            </div>
          ))}
        </dl>
      ) : (
        <p class="hint">{variables && !stale ? "There are no variables." : absent[state]}</p>
      )}
    </Panel>
  );
}
