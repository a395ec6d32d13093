// HTML output, in a frame with an opaque origin and no network.

import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { dark } from "../model/preferences";
import { useNear } from "../views/near";

const MAX_HEIGHT = 20_000;
const FOLDED_HEIGHT = 720;

function Frame({ html, scripts }: { html: string; scripts: boolean }) {
  const frame = useRef<HTMLIFrameElement>(null);
  const [height, setHeight] = useState(24);
  const message = { html, dark: dark.value };
  const tell = () => frame.current?.contentWindow?.postMessage(message, "*");
  useEffect(tell, [html, message.dark]);
  useLayoutEffect(() => {
    function hear({ source, data }: MessageEvent): void {
      if (!frame.current || source !== frame.current.contentWindow) return;
      if (typeof data?.height === "number") setHeight(Math.min(data.height, MAX_HEIGHT) || 0);
      // A script could send this at any time, to turn typing into commands.
      if (data?.release && !scripts) frame.current.closest<HTMLElement>(".cell")?.focus({ preventScroll: true });
    }
    addEventListener("message", hear);
    return () => removeEventListener("message", hear);
  }, []);
  return (
    <div class="frame" style={{ maxHeight: `${FOLDED_HEIGHT}px` }}>
      <iframe
        ref={frame}
        title="HTML output"
        src={scripts ? `${FRAME_URL}?scripts=1` : FRAME_URL}
        sandbox={scripts ? "allow-scripts" : "allow-scripts allow-popups allow-popups-to-escape-sandbox"}
        style={{ height: `${height}px` }}
        onLoad={tell}
      />
    </div>
  );
}

export function Html({ html }: { html: string }) {
  const [box, near] = useNear<HTMLDivElement>();
  const [trusted, setTrusted] = useState<string | null>(null);
  const scripts = trusted === html;
  return (
    <div ref={box} class="html">
      {near && <Frame key={scripts} html={html} scripts={scripts} />}
      {!scripts && /<script/i.test(html) && (
        <div class="fold">
          <span>This output has scripts</span>
          <button onClick={() => setTrusted(html)}>Run them in its frame</button>
        </div>
      )}
    </div>
  );
}
