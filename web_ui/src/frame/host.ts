// A frame's line to the page, and the libraries that it gets from there.

import type { FromFrame, Library, ToFrame, Wanted } from "./messages";

type Of<T> = Extract<ToFrame, { type: T }>;

export class Host {
  private readonly port: MessagePort;
  private readonly waiting = new Map<number, (answer: Of<"answer">) => void>();
  private readonly libraries = new Map<Library, Promise<unknown>>();
  private asked = 0;

  constructor() {
    const { port1, port2 } = new MessageChannel();
    this.port = port1;
    port1.start();
    parent.postMessage(location.hash.slice(1), "*", [port2]);
    this.on("answer", (answer) => {
      this.waiting.get(answer.number)?.(answer);
      this.waiting.delete(answer.number);
    });
  }

  tell(message: FromFrame): void {
    this.port.postMessage(message);
  }

  on<T extends ToFrame["type"]>(type: T, hear: (message: Of<T>) => unknown): void {
    this.port.addEventListener("message", ({ data }) => data.type === type && hear(data));
  }

  /** One of the session's files. */
  file(url: string): Promise<Blob> {
    return this.ask({ type: "file", url });
  }

  /** Gives what it exports. The frame can fetch nothing, but its policy has each library's digest. */
  library<T>(name: Library): Promise<T> {
    const load = async () => {
      const text = await (await this.ask({ type: "library", name })).text();
      document.head.append(Object.assign(document.createElement("script"), { text }));
      return Reflect.get(window, `kernelgate_${name}`);
    };
    if (!this.libraries.has(name)) this.libraries.set(name, load());
    return this.libraries.get(name) as Promise<T>;
  }

  private ask(wanted: Wanted): Promise<Blob> {
    return new Promise((resolve, reject) => {
      this.waiting.set(++this.asked, ({ blob, problem }) => (blob ? resolve(blob) : reject(new Error(problem))));
      this.tell({ ...wanted, number: this.asked });
    });
  }
}
