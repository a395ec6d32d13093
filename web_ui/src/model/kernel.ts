// Questions to a session's kernel: completions, help and variables.

import { signal } from "@preact/signals";
import { post } from "../server/api";
import type { Answer, Question, Variable } from "../server/types";

export interface Completions {
  matches: string[];
  from: number;
  to: number;
  types: Map<string, string>;
}

function list(value: unknown): Record<string, unknown>[] {
  return Array.isArray(value) ? value.filter((item) => item && typeof item === "object") : [];
}

function text(value: unknown): string | null {
  return typeof value === "string" ? value.slice(0, 500) : null;
}

export class Kernel {
  /** Null until the kernel has listed them. */
  readonly variables = signal<(Variable & { value: string | null; changed: boolean })[] | null>(null);
  readonly listing = signal(false);
  /** How many requests for completions or help are under way. A kernel's first can take seconds. */
  readonly lookUps = signal(0);
  readonly memoryMb = signal<number | null>(null);

  /** `free` tells whether a question would be answered at once, and disturb nothing. */
  constructor(
    private readonly sessionId: string,
    private readonly free: () => boolean,
  ) {}

  async complete(code: string, position: number): Promise<Completions | null> {
    const reply = await this.askAt("complete", code, position);
    if (!Array.isArray(reply?.matches)) return null;
    const offset = (count: unknown) => [...code].slice(0, Number(count)).join("").length;
    const typed = list((reply.metadata as Record<string, unknown> | undefined)?._jupyter_types_experimental);
    return {
      matches: [...new Set(reply.matches.map(String))],
      from: offset(reply.cursor_start),
      to: offset(reply.cursor_end),
      types: new Map(typed.map((match) => [String(match.text), String(match.type)])),
    };
  }

  async inspect(code: string, position: number): Promise<string | null> {
    const found = ((await this.askAt("inspect", code, position))?.data as Record<string, unknown>)?.["text/plain"];
    return typeof found === "string" ? found : null;
  }

  async listVariables(): Promise<void> {
    this.listing.value = true;
    const { variables } = await this.ask({ type: "kernelgate_variables" }).finally(() => (this.listing.value = false));
    const before = this.variables.peek();
    const known = new Set(before?.map(({ name, type, shape, value }) => JSON.stringify({ name, type, shape, value })));
    this.variables.value = list(variables)
      .map((each) => ({
        name: text(each.name) ?? "",
        type: text(each.type) ?? "",
        shape: text(each.shape),
        value: text(each.value),
      }))
      .map((each) => ({ ...each, changed: before !== null && !known.has(JSON.stringify(each)) }))
      .sort((a, b) => a.name.localeCompare(b.name));
  }

  /** Jupyter counts code points, and JavaScript counts UTF-16 units. */
  private async askAt(type: Question["type"], code: string, position: number): Promise<Record<string, unknown> | null> {
    if (!this.free()) return null;
    this.lookUps.value++;
    const reply = await this.ask({ type, code, cursor_pos: [...code.slice(0, position)].length }).catch(() => null);
    this.lookUps.value--;
    return reply;
  }

  private async ask(question: Question): Promise<Record<string, unknown>> {
    const path = `ui/sessions/${this.sessionId}/question`;
    const { content, memory_mb } = await post<Answer>(path, question);
    if (memory_mb) this.memoryMb.value = memory_mb;
    return content;
  }
}
