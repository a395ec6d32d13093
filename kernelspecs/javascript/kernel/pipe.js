"use strict";
/*
 * A bounded, one-way pipe in shared memory, for output from the main thread to the I/O thread.
 *
 * A write costs no system call while the reader is busy, needs no turn of the event loop, and
 * blocks when the pipe is full. A frame becomes visible by one atomic store, so a writer that
 * is interrupted never leaves half of one.
 */

const { Buffer } = require("node:buffer");

const CAPACITY = 1 << 19;
const FRAME_CHARS = 16_000;
/** A frame starts with one byte for its kind and three for the length of its UTF-8 text. */
const HEADER = 4;
const KINDS = /** @type {const} */ (["stdout", "stderr", "begin", "part", "end"]);

// Three byte counters come before the data. They wrap at 32 bits, a multiple of the capacity.
const WRITTEN = 0;
const READ = 1;
const SENT = 2;
const COUNTERS = 12;

const SEND_WAIT_MS = 1000;

/** @typedef {"stdout" | "stderr"} StreamName */
/** @typedef {{name: StreamName, text: string} | {type: string, content: object}} Output */

function createPipe() {
  return new SharedArrayBuffer(COUNTERS + CAPACITY);
}

/** The main thread's end of the pipe. */
class PipeWriter {
  #counters;
  #ring;
  #frame = Buffer.alloc(HEADER + 3 * FRAME_CHARS);

  /** @param {SharedArrayBuffer} pipe */
  constructor(pipe) {
    this.#counters = new Int32Array(pipe, 0, 3);
    this.#ring = Buffer.from(pipe, COUNTERS);
  }

  /** @param {StreamName | "part"} kind @param {string} text */
  writeText(kind, text) {
    for (let start = 0; start < text.length; ) {
      let end = start + FRAME_CHARS;
      const splitsPair = (text.codePointAt(end - 1) ?? 0) > 0xffff;
      if (splitsPair) end -= 1;
      this.#writeFrame(kind, text.slice(start, end));
      start = end;
    }
  }

  /** @param {string} type An iopub message type. @param {object} content */
  writeMessage(type, content) {
    const json = JSON.stringify({ type, content });
    this.#writeFrame("begin", "");
    this.writeText("part", json);
    this.#writeFrame("end", "");
  }

  /** Blocks until the reader has passed on all that was written, or has been silent for a second. */
  waitUntilSent() {
    for (;;) {
      const sent = Atomics.load(this.#counters, SENT);
      if (sent === Atomics.load(this.#counters, WRITTEN)) return;
      if (Atomics.wait(this.#counters, SENT, sent, SEND_WAIT_MS) === "timed-out") return;
    }
  }

  /** @param {(typeof KINDS)[number]} kind @param {string} text */
  #writeFrame(kind, text) {
    const size = HEADER + this.#frame.write(text, HEADER);
    this.#frame[0] = KINDS.indexOf(kind);
    this.#frame.writeUIntLE(size - HEADER, 1, 3);

    const written = Atomics.load(this.#counters, WRITTEN);
    for (;;) {
      const read = Atomics.load(this.#counters, READ);
      if (((written - read) | 0) + size <= CAPACITY) break;
      Atomics.wait(this.#counters, READ, read);
    }
    const copied = this.#frame.copy(this.#ring, written & (CAPACITY - 1), 0, size);
    if (copied < size) this.#frame.copy(this.#ring, 0, copied, size);
    Atomics.store(this.#counters, WRITTEN, written + size);
    Atomics.notify(this.#counters, WRITTEN);
  }
}

/** The I/O thread's end of the pipe. */
class PipeReader {
  #counters;
  #ring;
  #frames = Buffer.allocUnsafeSlow(CAPACITY);
  #json = "";

  /** @param {SharedArrayBuffer} pipe */
  constructor(pipe) {
    this.#counters = new Int32Array(pipe, 0, 3);
    this.#ring = Buffer.from(pipe, COUNTERS);
  }

  get #size() {
    return (Atomics.load(this.#counters, WRITTEN) - Atomics.load(this.#counters, READ)) | 0;
  }

  /** Whether the writer could soon be held up. */
  get filling() {
    return this.#size > CAPACITY / 8;
  }

  /** Resolves when there may be something to read. */
  async readable() {
    await Atomics.waitAsync(this.#counters, WRITTEN, Atomics.load(this.#counters, READ)).value;
  }

  /** @param {Promise<void>} sent Resolves when all that has been read by now is passed on. */
  async markSent(sent) {
    const read = Atomics.load(this.#counters, READ);
    await sent;
    Atomics.store(this.#counters, SENT, read);
    Atomics.notify(this.#counters, SENT);
  }

  /** @returns {Output[]} All that was written so far. */
  read() {
    const size = this.#size;
    const start = Atomics.load(this.#counters, READ) & (CAPACITY - 1);
    const copied = this.#ring.copy(this.#frames, 0, start, Math.min(start + size, CAPACITY));
    this.#ring.copy(this.#frames, copied, 0, size - copied);
    Atomics.add(this.#counters, READ, size);
    Atomics.notify(this.#counters, READ);

    const outputs = [];
    for (let at = 0; at < size; ) {
      const kind = KINDS[this.#frames[at]];
      const end = at + HEADER + this.#frames.readUIntLE(at + 1, 3);
      const text = this.#frames.toString("utf8", at + HEADER, end);
      at = end;
      if (kind === "stdout" || kind === "stderr") {
        outputs.push({ name: kind, text });
      } else if (kind === "part") {
        this.#json += text;
      } else {
        // "begin" discards the parts of a message whose writer was interrupted.
        if (kind === "end") outputs.push(JSON.parse(this.#json));
        this.#json = "";
      }
    }
    return outputs;
  }
}

module.exports = { PipeReader, PipeWriter, createPipe };
