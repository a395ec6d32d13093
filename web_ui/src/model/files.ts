// A session's working directory, and the uploads on their way there.

import { signal, type Signal } from "@preact/signals";
import { filePath, getAll, request, upload } from "../server/api";
import type { File as StoredFile } from "../server/types";
import { attempt, confirm, spoken } from "./notices";

export interface Upload {
  path: string;
  size: number;
  sent: Signal<number>;
  stop: AbortController;
}

export class Files {
  readonly list = signal<StoredFile[]>([]);
  readonly uploads = signal<Upload[]>([]);
  private turn: Promise<unknown> = Promise.resolve();

  constructor(private readonly sessionId: string) {}

  async load(): Promise<void> {
    this.list.value = await getAll(`v1/sessions/${this.sessionId}/files`, "files");
  }

  /** By path. They go one at a time, which leaves the browser connections for everything else. */
  async add(files: Map<string, File>): Promise<void> {
    const clashes = this.list.peek().filter(({ path }) => files.has(path));
    const text = `Already there: ${clashes
      .slice(0, 5)
      .map(({ path }) => path)
      .join(", ")}${clashes[5] ? " and more" : ""}.`;
    if (clashes.length && !(await confirm({ title: "Replace files?", text, choices: ["Replace"] }))) return;
    for (const [path, file] of files) {
      const item = { path, size: file.size, sent: signal(0), stop: new AbortController() };
      this.uploads.value = [...this.uploads.peek(), item];
      this.turn = this.turn.then(() => attempt(`upload ${path}`, () => this.send(item, file)));
    }
  }

  async remove(path: string): Promise<void> {
    const text = `${path} will be deleted from the working directory.`;
    if (!(await confirm({ title: "Delete the file?", text, choices: ["Delete"], danger: true }))) return;
    await attempt(`delete ${path}`, () => request("DELETE", filePath(this.sessionId, path)).then(() => this.load()));
  }

  private async send(item: Upload, file: File): Promise<void> {
    const { signal: stop } = item.stop;
    try {
      const url = filePath(this.sessionId, item.path);
      const stored = await upload<StoredFile>("PUT", url, file, (sent) => (item.sent.value = sent), stop);
      const others = this.list.peek().filter(({ path }) => path !== stored.path);
      this.list.value = [...others, stored].sort((a, b) => (a.path < b.path ? -1 : 1));
      spoken.value = `Uploaded ${item.path}.`;
    } catch (error) {
      if (!stop.aborted) throw error;
    } finally {
      this.uploads.value = this.uploads.peek().filter((other) => other !== item);
    }
  }
}

/** What was dropped, with the files inside any folder. Call it before the drop's handler returns. */
export async function dropped(transfer: DataTransfer): Promise<Map<string, File>> {
  const found = new Map<string, File>();
  async function walk(entry: FileSystemEntry): Promise<void> {
    if (entry.isFile) {
      found.set(
        entry.fullPath.slice(1),
        await new Promise((ok, fail) => (entry as FileSystemFileEntry).file(ok, fail)),
      );
      return;
    }
    const reader = (entry as FileSystemDirectoryEntry).createReader();
    for (;;) {
      const entries = await new Promise<FileSystemEntry[]>((ok, fail) => reader.readEntries(ok, fail));
      if (!entries.length) return;
      for (const inner of entries) await walk(inner);
    }
  }
  const items = [...transfer.items].map((item) => [item.webkitGetAsEntry(), item.getAsFile()] as const);
  for (const [entry, file] of items) {
    if (entry?.isDirectory) await walk(entry);
    else if (file) found.set(file.name, file);
  }
  return found;
}
