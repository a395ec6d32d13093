"use strict";
// The I/O thread's handle on the main thread: calls it, and gets it back from a cell.

const { Session } = require("node:inspector");
const { performance } = require("node:perf_hooks");
const { setTimeout: sleep } = require("node:timers/promises");

const { HOOKS } = require("./globals.js");
const { interruptProcesses } = require("./processes.js");

/** How long each way of interrupting gets before the next one is tried. */
const GRACE_MS = 100;
/** How long processes get to end before a cell that is still stuck has them signalled again. */
const SIGNAL_AGAIN_MS = 1000;

const INTERRUPTED = {
  status: "error",
  ename: "Interrupted",
  evalue: "execution was interrupted",
  traceback: ["Interrupted: execution was interrupted"],
  line: null,
};

/** @param {Promise<unknown>} promise */
function settlesInTime(promise) {
  return Promise.race([promise.then(() => true), sleep(GRACE_MS, false)]);
}

/**
 * Unwinds whatever JavaScript the main thread is running. Its heap is left as it is.
 * @param {() => void} onStuck Called for as long as the thread stays in native code, which V8 cannot unwind.
 */
async function terminateExecution(onStuck) {
  // A session left connected would make the process announce a debugger when it exits.
  const session = new Session();
  session.connectToMainThread();
  session.post("Runtime.evaluate", { expression: `${HOOKS}.beforeTermination()` });
  const done = new Promise((resolve) => session.post("Runtime.terminateExecution", resolve));
  while (!(await settlesInTime(done))) onStuck();
  session.disconnect();
}

class Runner {
  #port;
  #lastId = 0;
  /** @type {{id: number, resolve(content: any): void} | null} */
  #call = null;
  /** @type {Promise<void> | null} */
  #interrupting = null;
  /** @type {(changes: object) => void} */
  #acknowledge = () => {};

  /** @param {import("node:worker_threads").MessagePort} port @param {() => void} onExit */
  constructor(port, onExit) {
    this.#port = port;
    port.on("message", (/** @type {import("./main.js").FromMain} */ message) => {
      if (message.type === "exit") onExit();
      else if (message.type === "reply") this.#settle(message.id, message.content);
      else if (message.type === "unwind") this.#unwind(message.id, message.content);
      else if (message.id === this.#lastId) this.#acknowledge(message.changes);
    });
  }

  /**
   * One call at a time.
   * @param {import("./main.js").Method} method
   * @param {object} content
   * @returns {Promise<any>} The content of the reply.
   */
  async call(method, content) {
    // An interrupt that is still under way must not hit the next cell.
    if (this.#interrupting) await this.#interrupting;
    const id = ++this.#lastId;
    this.#tell({ type: "call", id, method, content });
    return new Promise((resolve) => (this.#call = { id, resolve }));
  }

  /** Ends the call in progress, if there is one. */
  interrupt() {
    if (this.#call) this.#interrupting ??= this.#regainControl();
  }

  /** Exits the process, whatever the main thread is doing. */
  async shutDown() {
    await (this.#interrupting ??= this.#regainControl());
    this.#tell({ type: "shutdown" });
  }

  /** The main thread waits for this in `process.exit`. @param {number} id @param {object | null} content The cell's reply. */
  async #unwind(id, content) {
    await (this.#interrupting ??= terminateExecution(() => {}).then(() => void (this.#interrupting = null)));
    if (content) this.#settle(id, content);
  }

  /** Asks first: a cell that is only waiting can be given up without terminating anything. */
  async #regainControl() {
    const id = this.#lastId;
    /** @type {Promise<object>} */
    const acknowledged = new Promise((resolve) => (this.#acknowledge = resolve));
    let signalledAt = -Infinity;
    const signal = () => {
      if (performance.now() - signalledAt < SIGNAL_AGAIN_MS) return;
      interruptProcesses({ detached: signalledAt > -Infinity });
      signalledAt = performance.now();
    };
    for (;;) {
      // Asked anew each time, because termination may have hit the handler of this message.
      this.#tell({ type: "interrupt", id });
      if (await settlesInTime(acknowledged)) break;
      // The usual way to be stuck in native code is `execSync`.
      await terminateExecution(signal);
    }
    if (this.#call && signalledAt === -Infinity) signal();
    const changes = await acknowledged;
    this.#interrupting = null;
    this.#settle(id, { ...INTERRUPTED, ...changes });
  }

  /** @param {number} id @param {object} content */
  #settle(id, content) {
    if (this.#call?.id !== id) return;
    this.#call.resolve(content);
    this.#call = null;
  }

  /** @param {import("./main.js").ToMain} message */
  #tell(message) {
    this.#port.postMessage(message);
  }
}

module.exports = { Runner };
