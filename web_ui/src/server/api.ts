// HTTP calls. Every path is relative, since the server may sit under a base path.

import { signal } from "@preact/signals";
import { mustWait, suspended } from "./pace";
import type { Account } from "./types";

const XSRF_HEADER = "X-XSRF-Token";
const DEADLINE_MS = 120_000;
/** A refused call does not count toward the rate, and the operator may raise it meanwhile. */
const MAX_WAIT_S = 5;

export const account = signal<Account | null>(null);

interface Details {
  code?: string;
  message?: string;
  field?: string;
  quota?: string;
  nearest_version?: number | null;
}

/** A status of 0 means that no answer came. */
export class Refusal extends Error {
  constructor(
    readonly status: number,
    readonly details: Details = {},
    readonly retryAfterS = 1,
  ) {
    super(details.message ?? (status ? `the server answered ${status}` : "the server cannot be reached"));
  }

  static of(status: number, body: string, retryAfter: string | null): Refusal {
    if (status === 401) account.value = null;
    try {
      return new Refusal(status, JSON.parse(body).error, Number(retryAfter) || 1);
    } catch {
      return new Refusal(status);
    }
  }
}

export function refusedWith(error: unknown, ...statuses: number[]): error is Refusal {
  return error instanceof Refusal && statuses.includes(error.status);
}

/** Repeats a call that was refused because another tab has signed in since, which changed the token. */
async function withXsrf<T>(call: (token: string) => Promise<T>): Promise<T> {
  try {
    return await call(account.peek()?.xsrf ?? "");
  } catch (error) {
    if (!refusedWith(error, 403) || error.details.field !== XSRF_HEADER) throw error;
    account.value = await get<Account>("ui/account");
    return call(account.peek()?.xsrf ?? "");
  }
}

/** A call over the key's rate was not carried out, so it is made again when the server allows. */
async function patiently<T>(call: (token: string) => Promise<T>): Promise<T> {
  for (;;) {
    try {
      return await withXsrf(call);
    } catch (error) {
      if (refusedWith(error, 403) && error.details.code === "suspended") suspended.value = true;
      if (!refusedWith(error, 429) || !mustWait(error.details)) throw error;
      await new Promise((resume) => setTimeout(resume, 1000 * Math.min(error.retryAfterS, MAX_WAIT_S)));
    }
  }
}

export function request(method: string, path: string, body?: unknown, headers = {}): Promise<Response> {
  return patiently(async (token) => {
    const response = await fetch(path, {
      method,
      headers: { "Content-Type": "application/json", [XSRF_HEADER]: token, ...headers },
      body: body === undefined ? null : JSON.stringify(body),
      signal: AbortSignal.timeout(DEADLINE_MS),
    }).catch(() => Promise.reject(new Refusal(0)));
    if (!response.ok) throw Refusal.of(response.status, await response.text(), response.headers.get("Retry-After"));
    if (path.startsWith("v1/")) suspended.value = false;
    return response;
  });
}

export async function get<T>(path: string): Promise<T> {
  return (await request("GET", path)).json();
}

export async function post<T>(path: string, body: unknown = {}): Promise<T> {
  return (await request("POST", path, body)).json();
}

/** Follows `next` to the end of a list. */
export async function getAll<T>(
  path: string,
  field: string,
  after: string | number | null = "",
  query = "",
): Promise<T[]> {
  const all: T[] = [];
  while (after !== null) {
    const page: Record<string, unknown> = await get(`${path}?limit=1000&after=${encodeURIComponent(after)}${query}`);
    all.push(...(page[field] as T[]));
    after = page.next as string | number | null;
  }
  return all;
}

/** `fetch` cannot report how much it has sent. */
export function upload<T>(
  method: string,
  path: string,
  file: Blob,
  progress?: (sent: number) => void,
  stop?: AbortSignal,
) {
  return patiently(
    (token) =>
      new Promise<T>((resolve, reject) => {
        stop?.throwIfAborted();
        const call = new XMLHttpRequest();
        call.open(method, path);
        call.setRequestHeader(XSRF_HEADER, token);
        call.upload.onprogress = (event) => progress?.(event.loaded);
        call.onerror = call.onabort = () => reject(new Refusal(0));
        call.onload = () => {
          if (call.status < 300) resolve(JSON.parse(call.responseText));
          else reject(Refusal.of(call.status, call.responseText, call.getResponseHeader("Retry-After")));
        };
        stop?.addEventListener("abort", () => call.abort());
        call.send(file);
      }),
  );
}

export function filePath(sessionId: string, path: string): string {
  return `v1/sessions/${sessionId}/files/${path.split("/").map(encodeURIComponent).join("/")}`;
}

export function download(url: string, name = ""): void {
  Object.assign(document.createElement("a"), { href: url, download: name }).click();
}
