// How the code of one version differs from another's.

import { useEffect, useState } from "preact/hooks";
import { explain } from "../model/notices";
import type { Workspace } from "../model/workspace";
import { get } from "../server/api";

export function Diff({ workspace, from, to }: { workspace: Workspace; from: number; to: number }) {
  const [lines, setLines] = useState<string[]>([]);
  useEffect(() => {
    let wanted = true;
    get<{ diff: string }>(`${workspace.path}/diff?from=${from}&to=${to}`)
      .then(
        ({ diff }) => (diff ? diff.trimEnd().split("\n").slice(2) : ["Their code is the same."]),
        (error) => [explain(error)],
      )
      .then((found) => wanted && setLines(found));
    return () => void (wanted = false);
  }, [from, to]);
  return (
    <pre class="code diff" role="group" aria-label={`Changes from version ${from} to ${to}`}>
      {lines.map((line) =>
        line[0] === "+" ? (
          <ins>{line}</ins>
        ) : line[0] === "-" ? (
          <del>{line}</del>
        ) : (
          <span class={line[0] === "@" ? "hunk" : ""}>{line}</span>
        ),
      )}
    </pre>
  );
}
