// A session's versions, and which of them lead to its present state.

import { computed, signal, type ReadonlySignal } from "@preact/signals";
import { getAll } from "../server/api";
import type { Session, Version } from "../server/types";

const MAX_CANDIDATES = 8;

export class History {
  readonly versions = signal<Version[]>([]);
  readonly byNumber = computed(() => new Map(this.versions.value.map((each) => [each.version, each])));
  readonly byExecution = computed(() => new Map(this.versions.value.map((each) => [each.execution_id, each])));
  private readonly head = computed(() => this.session.value.version);
  private readonly stateHead = computed(() => this.session.value.state_version);
  readonly ancestry = computed(() => this.line(this.head.value, "parent"));
  /** Those of the ancestry whose variables the kernel has. A restart or a crash takes the others'. */
  private readonly inKernel = computed(() => this.line(this.stateHead.value, "base"));

  constructor(private readonly session: ReadonlySignal<Session>) {}

  get latest(): number {
    return this.versions.peek().at(-1)?.version ?? 0;
  }

  /** The attempts of a try end in any order, so some of the last few versions may be missing. */
  private get completeUpTo(): number {
    let number = Math.max(this.latest - MAX_CANDIDATES, 0);
    while (this.byNumber.peek().has(number + 1)) number++;
    return number;
  }

  /** Reads those after that number, again if need be. With `wait`, it waits for checkpoints that are being stored. */
  async load(after = this.completeUpTo, wait = false): Promise<void> {
    const path = `v1/sessions/${this.session.peek().id}/versions`;
    const found = await getAll<Version>(path, "versions", after, `&wait=${wait}`);
    const all = new Map(this.byNumber.peek());
    for (const version of found) all.set(version.version, version);
    this.versions.value = [...all.values()].sort((a, b) => a.version - b.version);
  }

  /** What the session no longer has of that version's effects. */
  lost(version: number): "all" | "variables" | null {
    if (!this.ancestry.value.has(version)) return "all";
    return this.inKernel.value.has(version) ? null : "variables";
  }

  /** Whether it came from the session that this one was forked from. */
  inherited(version: Version): boolean {
    const { forked_from, created_at } = this.session.peek();
    return forked_from !== null && Date.parse(version.created_at) < Date.parse(created_at);
  }

  private line(head: number, by: "parent" | "base"): Set<number> {
    const line = new Set<number>();
    for (let at: number | null | undefined = head; at; at = this.byNumber.value.get(at)?.[by]) line.add(at);
    return line;
  }
}
