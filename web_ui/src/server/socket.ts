// A websocket of numbered events that reconnects, and misses and repeats none.

import { signal } from "@preact/signals";
import { parseJson } from "./json";
import type { StreamEvent } from "./types";

const FIRST_RETRY_MS = 250;
const LAST_RETRY_MS = 4000;
const FINISHED = 1000;

export class EventSocket {
  readonly state = signal<"connecting" | "open" | "lost" | "finished">("connecting");
  private socket?: WebSocket;
  private timer?: number;
  private retryMs = FIRST_RETRY_MS;
  private after = 0;
  private readonly listeners = new AbortController();

  constructor(
    private readonly path: string,
    private readonly hear: (event: StreamEvent) => void,
  ) {}

  start(after: number): void {
    this.after = after;
    // A socket can take minutes to notice that the network has gone.
    addEventListener("offline", () => this.lose(), { signal: this.listeners.signal });
    this.connect();
  }

  send(message: object): boolean {
    const open = this.socket?.readyState === WebSocket.OPEN;
    if (open) this.socket?.send(JSON.stringify(message));
    return open;
  }

  close(): void {
    this.listeners.abort();
    this.drop();
    this.state.value = "finished";
  }

  private connect(): void {
    if (this.listeners.signal.aborted) return;
    const url = new URL(`${this.path}?after=${this.after}`, location.href);
    const socket = (this.socket = new WebSocket(url.href.replace("http", "ws")));
    socket.onopen = () => {
      this.retryMs = FIRST_RETRY_MS;
      this.state.value = "open";
    };
    socket.onmessage = ({ data }) => {
      const event = parseJson<StreamEvent>(data);
      // A refusal is not an event of the session, and has no number.
      event.seq ??= 0;
      this.after = event.seq || this.after;
      this.hear(event);
    };
    socket.onclose = ({ code }) => (code === FINISHED ? this.close() : this.lose());
  }

  private lose(): void {
    this.drop();
    this.state.value = "lost";
    this.timer = setTimeout(() => this.connect(), this.retryMs);
    this.retryMs = Math.min(2 * this.retryMs, LAST_RETRY_MS);
  }

  private drop(): void {
    clearTimeout(this.timer);
    if (this.socket) Object.assign(this.socket, { onopen: null, onmessage: null, onclose: null }).close();
  }
}
