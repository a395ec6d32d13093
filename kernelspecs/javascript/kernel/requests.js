"use strict";
// Serves the requests of the Jupyter protocol, on the I/O thread.

const process = require("node:process");
const { PROTOCOL_VERSION } = require("./wire.js");

/** @typedef {import("./wire.js").Message} Message */
/** @typedef {import("./channel.js").Channel} Channel */

const KERNEL_INFO = {
  status: "ok",
  protocol_version: PROTOCOL_VERSION,
  implementation: "kernelgate-javascript",
  implementation_version: "1.0.0",
  banner: `Node.js ${process.version}`,
  help_links: [],
};

/** @type {Map<string, import("./main.js").Method>} Requests that only the main thread can answer. */
const FORWARDED = new Map([
  ["complete_request", "complete"],
  ["inspect_request", "inspect"],
  ["is_complete_request", "isComplete"],
  ["kernelgate_environment_request", "setEnvironment"],
  ["kernelgate_refresh_request", "reseed"],
  ["kernelgate_variables_request", "listVariables"],
]);

/**
 * Answers each request with `busy`, one reply and `idle`. Cells and questions about them go to the
 * main thread.
 */
class Requests {
  #iopub;
  #publisher;
  #mainThread;
  #language;
  #executionCount = 0;
  /** @type {Message | null} The cell in progress. */
  running = null;

  /**
   * @param {object} parts
   * @param {Channel} parts.iopub
   * @param {import("./publisher.js").Publisher} parts.publisher
   * @param {import("./main-thread.js").MainThread} parts.mainThread
   * @param {import("./dialect.js").Dialect["info"]} parts.language
   */
  constructor({ iopub, publisher, mainThread, language }) {
    this.#iopub = iopub;
    this.#publisher = publisher;
    this.#mainThread = mainThread;
    this.#language = language;
  }

  /** @param {Channel} shell */
  async serveShell(shell) {
    /** @type {Message[]} Requests that were already waiting when a cell failed. */
    let behindError = [];
    for (;;) {
      const stale = behindError.shift();
      const request = stale ?? (await shell.receive());
      await this.#serve(shell, request, async () => {
        if (request.header.msg_type !== "execute_request") return this.#answerShell(request);
        if (stale) return { status: "aborted", execution_count: this.#executionCount };
        const reply = await this.#execute(request);
        const { silent, stop_on_error: stopOnError = true } = request.content;
        // These are taken before the reply goes out, so that a cell that is sent in response to it
        // runs.
        if (reply.status === "error" && stopOnError && !silent) behindError = await shell.receiveWaiting();
        return reply;
      });
    }
  }

  /** @param {Channel} control */
  async serveControl(control) {
    for (;;) {
      const request = await control.receive();
      await this.#serve(control, request, async () => this.#answerAtOnce(request));
    }
  }

  /**
   * Serves one request. It does not wait for iopub, since an interrupt has to work while a
   * subscriber is stalled.
   * @param {Channel} channel
   * @param {Message} request
   * @param {() => Promise<object>} answer
   */
  async #serve(channel, request, answer) {
    const type = request.header.msg_type;
    this.#iopub.send("status", { execution_state: "busy" }, request);
    // Comm messages are not requests and have no reply.
    if (type.endsWith("_request")) await channel.send(type.replace(/request$/, "reply"), await answer(), request);
    this.#iopub.send("status", { execution_state: "idle" }, request);
    if (type === "shutdown_request") this.#mainThread.shutDown();
  }

  /** @param {Message} request */
  async #answerShell(request) {
    const method = FORWARDED.get(request.header.msg_type);
    return method ? this.#mainThread.call(method, request.content) : this.#answerAtOnce(request);
  }

  /** @param {Message} request */
  #answerAtOnce({ header, content }) {
    switch (header.msg_type) {
      case "kernel_info_request":
        return { ...KERNEL_INFO, language_info: this.#language };
      case "history_request":
        return { status: "ok", history: [] };
      case "comm_info_request":
        return { status: "ok", comms: {} };
      case "interrupt_request":
        this.#mainThread.interrupt();
        return { status: "ok" };
      case "shutdown_request":
        return { status: "ok", restart: Boolean(content.restart) };
      default: {
        const evalue = `${header.msg_type} is not supported on this channel`;
        return { status: "error", ename: "UnsupportedRequest", evalue, traceback: [] };
      }
    }
  }

  /** @param {Message} request */
  async #execute(request) {
    const { code, silent = false, store_history: storeHistory = true, user_expressions: expressions } = request.content;
    const counted = storeHistory && !silent;
    if (counted) this.#executionCount += 1;
    const count = { execution_count: this.#executionCount };

    this.#publisher.flush();
    this.#publisher.parent = this.running = request;
    if (!silent) this.#iopub.send("execute_input", { code, ...count }, request);
    const { status, variables = [], deleted = [], exitCode, warnings = [], onlyWaited, ...outcome } = await this.#mainThread.call("execute", {
      code,
      silent,
      number: counted ? this.#executionCount : null,
      expressions: expressions ?? {},
      tools: request.content.tools,
      isCheck: request.content.check,
    });
    this.running = null;
    const changes = { variables, deleted_variables: deleted, exit_code: exitCode, warnings, only_waited: onlyWaited };

    this.#publisher.flush();
    if (status === "error") {
      await this.#iopub.send("error", outcome, request);
      return { status, ...count, ...outcome, ...changes };
    }
    if (outcome.data) this.#iopub.send("execute_result", { ...count, data: outcome.data, metadata: {} }, request);
    await this.#iopub.sent;
    return { status, ...count, payload: [], user_expressions: outcome.expressions, check: outcome.check, ...changes };
  }
}

module.exports = { Requests };
