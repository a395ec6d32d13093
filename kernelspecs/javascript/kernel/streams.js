"use strict";
// Sends `process.stdout`, `process.stderr` and `console` into the output pipe.

const { Buffer } = require("node:buffer");
const console = require("node:console");
const fs = require("node:fs");
const process = require("node:process");
const { Writable } = require("node:stream");
const { StringDecoder } = require("node:string_decoder");

/**
 * Stands in for `process.stdout` or `process.stderr`. It bypasses Writable's queue, which an
 * interrupt in the middle of a write would block for ever. The pipe supplies the back-pressure.
 */
class OutputStream extends Writable {
  #decoder = new StringDecoder("utf8");
  #emitText;
  isTTY = false;

  /** @param {number} fd @param {(text: string) => void} emitText */
  constructor(fd, emitText) {
    super({ autoDestroy: false, emitClose: false });
    this.fd = fd;
    this.#emitText = emitText;
  }

  /** @param {any} chunk @param {any} [encoding] @param {any} [callback] */
  write(chunk, encoding, callback) {
    if (typeof encoding === "function") [encoding, callback] = [undefined, encoding];
    if (typeof chunk === "string" && !encoding) {
      this.#emitText(this.#decoder.end() + chunk);
    } else {
      this.#emitText(this.#decoder.write(typeof chunk === "string" ? Buffer.from(chunk, encoding) : chunk));
    }
    if (typeof callback === "function") process.nextTick(callback);
    return true;
  }

  /** Emits `finish` but stays open, since later cells need the stream. @param {any[]} args */
  end(...args) {
    if (typeof args.at(-1) === "function") this.once("finish", args.pop());
    if (args[0]) this.write(args[0], args[1]);
    process.nextTick(() => this.emit("finish"));
    return this;
  }

  destroy() {
    return this;
  }
}

/** @param {import("./pipe.js").PipeWriter} output */
function captureStreams(output) {
  const stdout = new OutputStream(1, (text) => output.writeText("stdout", text));
  const stderr = new OutputStream(2, (text) => output.writeText("stderr", text));
  for (const [name, value] of Object.entries({ stdout, stderr })) {
    Object.defineProperty(process, name, { value, configurable: true, enumerable: true });
  }
  // The stock methods also hand their arguments to the inspector, which keeps them alive.
  Object.assign(console, new console.Console({ stdout, stderr, ignoreErrors: false, colorMode: false }));

  // A write to the descriptor itself would overtake the text that waits in the pipe.
  const streams = new Map([stdout, stderr].map((stream) => [stream.fd, stream]));
  for (const name of /** @type {const} */ (["writeSync", "writeFileSync"])) {
    const write = new Proxy(fs[name], {
      apply(original, self, args) {
        const [stream, data] = [streams.get(args[0]), args[1]];
        if (!stream) return Reflect.apply(original, self, args);
        if (args.length === 2 && (typeof data === "string" || data instanceof Uint8Array)) {
          stream.write(data);
          return Buffer.byteLength(data);
        }
        output.waitUntilSent();
        return Reflect.apply(original, self, args);
      },
    });
    Object.assign(fs, { [name]: write });
  }
}

module.exports = { captureStreams };
