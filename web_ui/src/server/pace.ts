// Whether the server is holding this key back.

import { signal } from "@preact/signals";

const CALM_MS = 60_000;

/** What the server said when the key last went over its rate. Nothing is polled until it is empty again. */
export const slowed = signal("");
export const suspended = signal(false);

let timer: number | undefined;

/** Takes note of a refusal, and gives whether the same call will succeed if it waits. */
export function mustWait({ quota, message }: { quota?: unknown; message?: unknown }): boolean {
  if (quota !== "requests_per_minute") return false;
  slowed.value = String(message);
  clearTimeout(timer);
  timer = setTimeout(() => (slowed.value = ""), CALM_MS);
  return true;
}

export function mayPoll(): boolean {
  return !document.hidden && !slowed.peek();
}
