"use strict";
// One of the kernel's Jupyter channels.

const { writeSync } = require("node:fs");
const { setTimeout: sleep } = require("node:timers/promises");

const MAX_RETRY_MS = 50;

/** @typedef {import("./wire.js").Message} Message */

/** A ZeroMQ socket that carries Jupyter messages. It sends them in order and never drops one. */
class Channel {
  #socket;
  #wire;
  /** Resolves when all messages so far are with ZeroMQ. */
  sent = Promise.resolve();

  /**
   * @param {import("zeromq").Router | import("zeromq").Publisher} socket
   * @param {import("./wire.js").Wire} wire
   */
  constructor(socket, wire) {
    this.#socket = socket;
    this.#wire = wire;
  }

  /** @param {string} type @param {object} content @param {Message} [parent] */
  send(type, content, parent) {
    const prefix = "receive" in this.#socket ? (parent?.identities ?? []) : [type];
    this.sent = this.sent.then(() => this.#deliver([...prefix, ...this.#wire.encode(type, content, parent?.header ?? {})]));
    return this.sent;
  }

  /** @returns {Promise<Message>} The next valid message. */
  async receive() {
    for (;;) {
      const message = await this.#receiveOne();
      if (message) return message;
    }
  }

  /** @returns {Promise<Message[]>} The messages that have already arrived. */
  async receiveWaiting() {
    const messages = [];
    while (this.#socket.readable) {
      const message = await this.#receiveOne();
      if (message) messages.push(message);
    }
    return messages;
  }

  async #receiveOne() {
    const frames = await /** @type {import("zeromq").Router} */ (this.#socket).receive();
    try {
      return this.#wire.decode(frames);
    } catch (error) {
      writeSync(2, `Ignored a message: ${/** @type {Error} */ (error).message}\n`);
      return null;
    }
  }

  /**
   * Sends the frames, and retries while the subscriber lags. A publisher always polls as writable,
   * so there is no other way to wait for it.
   * @param {(import("node:buffer").Buffer | string)[]} frames
   */
  async #deliver(frames) {
    for (let pause = 1; ; pause = Math.min(2 * pause, MAX_RETRY_MS)) {
      try {
        return await this.#socket.send(frames);
      } catch (error) {
        if (/** @type {NodeJS.ErrnoException} */ (error).code !== "EAGAIN") throw error;
      }
      await sleep(pause);
    }
  }
}

module.exports = { Channel };
