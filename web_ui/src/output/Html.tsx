// HTML and charts, each in a frame with an opaque origin and no network.

import { useMemo, useRef, useState } from "preact/hooks";
import { same, type Bundle } from "../model/notebook";
import type { Workspace } from "../model/workspace";
import { useNear } from "../views/near";
import { OutputFrame } from "./OutputFrame";

const CHART_HEIGHT = 360;

export function Html({ html, workspace }: { html: string; workspace: Workspace }) {
  const [box, near] = useNear<HTMLDivElement>();
  const [trusted, setTrusted] = useState<string | null>(null);
  const data = useMemo(() => ({ "text/html": html }), [html]);
  const mode = trusted === html ? "scripts" : "plain";
  return (
    <div ref={box} class="html">
      <div class="frame folded">
        {near && <OutputFrame key={mode} workspace={workspace} title="HTML output" mode={mode} data={data} />}
      </div>
      {mode === "plain" && /<script/i.test(html) && (
        <div class="fold">
          <span>This output has scripts</span>
          <button onClick={() => setTrusted(html)}>Run them in its frame</button>
        </div>
      )}
    </div>
  );
}

export function Chart({ type, spec, workspace }: { type: string; spec: unknown; workspace: Workspace }) {
  const [box, near] = useNear<HTMLDivElement>();
  // The same chart comes again with each save from another tab, and must keep its zoom.
  const data = useRef<Bundle>({});
  if (!same(data.current[type], spec)) data.current = { [type]: spec };
  return (
    <div ref={box} class="html frame" style={{ minHeight: near ? "" : `${CHART_HEIGHT}px` }}>
      {near && (
        <OutputFrame workspace={workspace} title="Chart" mode="libraries" data={data.current} height={CHART_HEIGHT} />
      )}
    </div>
  );
}
