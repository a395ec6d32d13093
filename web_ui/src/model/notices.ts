// Passing messages, and questions that need an answer.

import { signal } from "@preact/signals";

const SHOWN_MS = 7000;
const MAX_SHOWN = 4;
const MAX_NAMED = 5;

export interface Notice {
  text: string;
  failure: boolean;
  topic: string;
}

export interface Question {
  title: string;
  text: string;
  /** The last is the main one. */
  choices: string[];
  danger?: boolean;
}

export const notices = signal<Notice[]>([]);
export const question = signal<(Question & { answer(choice: string | null): void }) | null>(null);
/** For screen readers alone. */
export const spoken = signal("");

/** It replaces any earlier notice on its topic. */
export function notify(text: string, failure = false, stays = failure, topic = text): void {
  const notice = { text, failure, topic };
  notices.value = [...notices.peek().filter((other) => other.topic !== topic), notice].slice(-MAX_SHOWN);
  if (!stays) setTimeout(() => dismiss(notice), SHOWN_MS);
}

/** Shows the server's sentences until they are dismissed. */
export function warn(warnings: string[]): void {
  notify(warnings.join(" "), false, true);
}

export function dismiss(notice: Notice): void {
  notices.value = notices.peek().filter((other) => other !== notice);
}

export function explain(error: unknown): string {
  return (error instanceof Error ? error.message : String(error)).replace(/\.?$/, ".");
}

export function listed(names: string[]): string {
  const more = names.length - MAX_NAMED;
  return names.slice(0, MAX_NAMED).join(", ") + (more > 0 ? ` and ${more} more` : "");
}

/** Runs what the user asked for, and tells them if it fails. `what` follows "Could not". */
export async function attempt<T>(what: string, action: () => Promise<T>): Promise<T | undefined> {
  try {
    return await action();
  } catch (error) {
    notify(`Could not ${what}: ${explain(error)}`, true);
    return undefined;
  }
}

/** Null if the user declines. */
export function confirm(asked: Question): Promise<string | null> {
  question.peek()?.answer(null);
  return new Promise((resolve) => {
    const answer = (choice: string | null) => {
      question.value = null;
      resolve(choice);
    };
    question.value = { ...asked, answer };
  });
}
