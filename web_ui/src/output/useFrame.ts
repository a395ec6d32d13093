// The page's end of a sandboxed frame, which has an opaque origin and can load nothing.

import { useEffect, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import type { FromFrame, Library, ToFrame } from "../frame/messages";
import { newId } from "../model/notebook";
import { dark } from "../model/preferences";

export type Send = (message: ToFrame) => void;

/** Whose scripts run in it, besides its own: nobody's, the output's, or our libraries'. */
export type Mode = "plain" | "scripts" | "libraries";

const POPUPS = "allow-popups allow-popups-to-escape-sandbox";
const ALLOWED = { plain: POPUPS, scripts: "", libraries: `${POPUPS} allow-downloads` };

const libraries = new Map<Library, Promise<Blob>>();

async function fetchLibrary(name: Library): Promise<Blob> {
  const response = await fetch(LIBRARY_URLS[name]).catch(() => null);
  if (response?.ok) return response.blob();
  libraries.delete(name);
  throw new Error(`the script for ${name} did not load. Reload the page.`);
}

export function answer(send: Send, number: number, found: Promise<Blob>): void {
  found.then(
    (blob) => send({ type: "answer", number, blob }),
    (error) => send({ type: "answer", number, problem: error.message }),
  );
}

/** Gives the iframe's attributes, and a way to write to it, which is new each time that the frame loads. */
export function useFrame(mode: Mode, hear: (message: FromFrame, send: Send) => void) {
  const ref = useRef<HTMLIFrameElement>(null);
  // A page that the frame is led away to does not know it, and so is not heard.
  const password = useMemo(newId, []);
  const [send, setSend] = useState<Send | null>(null);
  const latest = useRef(hear);
  latest.current = hear;

  useLayoutEffect(() => {
    let port: MessagePort | undefined;
    function greet({ source, data, ports: [given] }: MessageEvent): void {
      if (!given || source !== ref.current?.contentWindow || data !== password) return;
      port?.close();
      port = given;
      const send: Send = (message) => given.postMessage(message);
      given.onmessage = ({ data: message }: MessageEvent<FromFrame>) => {
        if (message?.type !== "library") return message && latest.current(message, send);
        if (mode !== "libraries") return;
        const found = libraries.get(message.name) ?? fetchLibrary(message.name);
        libraries.set(message.name, found);
        answer(send, message.number, found);
      };
      setSend(() => send);
    }
    addEventListener("message", greet);
    return () => {
      removeEventListener("message", greet);
      port?.close();
    };
  }, []);

  const isDark = dark.value;
  useEffect(() => send?.({ type: "theme", dark: isDark }), [send, isDark]);

  const src = `${FRAME_URL}${mode === "plain" ? "" : `?${mode}=1`}#${password}`;
  return [{ ref, src, sandbox: `allow-scripts ${ALLOWED[mode]}`.trim() }, send] as const;
}
