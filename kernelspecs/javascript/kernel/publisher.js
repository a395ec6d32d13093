"use strict";
// Moves output from the pipe to iopub, in batches.

const { setTimeout: sleep } = require("node:timers/promises");

const BATCH_MS = 10;
const MAX_STREAM_CHARS = 64_000;

/** Reads the pipe, joins consecutive writes to one stream, and sends them on iopub. */
class Publisher {
  #pipe;
  #iopub;
  /**
   * The latest cell. It also gets what timers and callbacks of earlier cells print.
   * @type {import("./wire.js").Message | undefined}
   */
  parent;

  /** @param {import("./pipe.js").PipeReader} pipe @param {import("./channel.js").Channel} iopub */
  constructor(pipe, iopub) {
    this.#pipe = pipe;
    this.#iopub = iopub;
  }

  /**
   * Publishes for ever. It reads no more until a batch is sent, so a slow client holds up the cell.
   */
  async run() {
    for (;;) {
      await this.#pipe.readable();
      if (!this.#pipe.filling) await sleep(BATCH_MS);
      await this.flush();
    }
  }

  /** Queues all output written so far ahead of any later message; resolves once it is sent. */
  flush() {
    /** @type {import("./pipe.js").Output[]} */
    const batch = [];
    for (const next of this.#pipe.read()) {
      const last = batch.at(-1);
      const sameStream = last && "name" in last && "name" in next && last.name === next.name;
      if (sameStream && last.text.length + next.text.length <= MAX_STREAM_CHARS) last.text += next.text;
      else batch.push(next);
    }
    for (const output of batch) {
      if ("name" in output) this.#iopub.send("stream", output, this.parent);
      else this.#iopub.send(output.type, output.content, this.parent);
    }
    return this.#pipe.markSent(this.#iopub.sent);
  }
}

module.exports = { Publisher };
