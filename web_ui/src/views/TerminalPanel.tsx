// A shell in the session's sandbox. Its screen is a frame, and its socket is here.

import type { ComponentChildren } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { explain } from "../model/notices";
import type { Workspace } from "../model/workspace";
import { useFrame, type Send } from "../output/useFrame";

/** Leaves any full-screen program's modes, and keeps what was printed. */
const RESET = "\x1b[?1047l\x1b[?1000l\x1b[!p\r\n";
const MAX_EARLY_KEYS = 1000;

export interface PanelProps {
  workspace: Workspace;
  shown: boolean;
  /** The buttons at the end of its header. */
  children: ComponentChildren;
}

export function TerminalPanel({ workspace, shown, children }: PanelProps) {
  const shell = useRef<{ socket?: WebSocket; early: (string | BufferSource)[]; size?: Record<string, number> }>({
    early: [],
  }).current;
  const [ending, setEnding] = useState("");

  function start(send: Send): void {
    const url = new URL(`${workspace.path}/terminal?cols=${shell.size?.cols}&rows=${shell.size?.rows}`, location.href);
    const socket = (shell.socket = new WebSocket(url.href.replace("http", "ws")));
    socket.binaryType = "arraybuffer";
    socket.onopen = () => shell.early.splice(0).forEach((message) => socket.send(message));
    socket.onmessage = ({ data }) => send({ type: "print", bytes: data });
    socket.onclose = ({ reason }) => {
      shell.early = [];
      send({ type: "print", bytes: RESET });
      setEnding(
        explain(reason || "the connection to the shell was lost").replace(/^./, (first) => first.toUpperCase()),
      );
    };
    setEnding("");
    send({ type: "focus" });
  }

  function write(message: string | BufferSource): void {
    const { socket, early } = shell;
    if (socket?.readyState === WebSocket.OPEN) socket.send(message);
    else if (socket?.readyState === WebSocket.CONNECTING && early.length < MAX_EARLY_KEYS) early.push(message);
  }

  const [frame, send] = useFrame("libraries", (message, send) => {
    if (message.type === "keys") write(message.bytes);
    if (message.type === "release") workspace.editing.goTo();
    if (message.type !== "resize") return;
    shell.size = { cols: message.cols, rows: message.rows };
    if (shell.socket) write(JSON.stringify(message));
    else start(send);
  });

  useEffect(() => {
    send?.({ type: "terminal" });
    return () => {
      if (shell.socket) Object.assign(shell.socket, { onclose: null }).close();
      shell.socket = undefined;
    };
  }, [send]);
  useEffect(() => {
    if (!shown) return;
    frame.ref.current?.focus();
    send?.({ type: "focus" });
  }, [shown]);

  return (
    <>
      <header>
        <h2>Terminal</h2>
        <small class="spacer" role="status">
          {ending || <span class="wide">Ctrl+` returns to the notebook</span>}
        </small>
        {ending && send && !workspace.ended.value && (
          <button onClick={() => [frame.ref.current?.focus(), start(send)]}>New shell</button>
        )}
        {children}
      </header>
      <iframe {...frame} title="Terminal" />
    </>
  );
}
