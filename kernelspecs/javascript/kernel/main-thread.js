"use strict";
// Lets the I/O thread call the main thread, and interrupt it.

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

/**
 * The I/O thread's handle on the main thread. Each call gets exactly one reply, even if it is
 * interrupted or the cell calls `process.exit`.
 */
class MainThread {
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
   * Calls one of the handlers in main.js. Only one call may be in progress.
   * @param {import("./main.js").Method} method
   * @param {object} content
   * @returns {Promise<any>} The content of the reply.
   */
  async call(method, content) {
    // An interrupt that is still under way must not hit the next cell.
    if (this.#interrupting) await this.#interrupting;
    const id = ++this.#lastId;
    this.#post({ type: "call", id, method, content });
    return new Promise((resolve) => (this.#call = { id, resolve }));
  }

  /** Ends the call in progress, if there is one. */
  interrupt() {
    if (this.#call) this.#interrupting ??= this.#regainControl();
  }

  /** Exits the process, whatever the main thread is doing. */
  async shutDown() {
    await (this.#interrupting ??= this.#regainControl());
    this.#post({ type: "shutdown" });
  }

  /**
   * Unwinds the main thread, which is blocked in `process.exit`, and then gives the cell's reply.
   * @param {number} id
   * @param {object | null} content The cell's reply.
   */
  async #unwind(id, content) {
    await (this.#interrupting ??= terminateExecution(() => {}).then(() => void (this.#interrupting = null)));
    if (content) this.#settle(id, content);
  }

  /**
   * Gets the main thread back from a cell. It asks first, since a cell that is only waiting can be
   * abandoned. If no answer comes, it terminates the running code and signals the cell's processes.
   */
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
      // It asks again each time, because a termination may have hit the handler of this message.
      this.#post({ type: "interrupt", id });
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
  #post(message) {
    this.#port.postMessage(message);
  }
}

module.exports = { MainThread };
