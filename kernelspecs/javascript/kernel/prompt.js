"use strict";
// The `prompt()` global. It blocks, as it does in a browser.

const { receiveMessageOnPort } = require("node:worker_threads");

/** @typedef {{id: number, prompt: string, password: boolean}} Question */
/** @typedef {{id: number, value: string | null}} Answer The value is null if nobody can be asked. */

/** @param {import("node:worker_threads").MessagePort} port @param {Int32Array} answerCount */
function createPrompt(port, answerCount) {
  let lastId = 0;

  /** @param {unknown} [text] @param {{password?: boolean}} [options] */
  return function prompt(text = "", options) {
    const id = ++lastId;
    port.postMessage({ id, prompt: String(text), password: Boolean(options?.password) });
    for (;;) {
      const seen = Atomics.load(answerCount, 0);
      /** @type {Answer | undefined} */
      const answer = receiveMessageOnPort(port)?.message;
      if (!answer) Atomics.wait(answerCount, 0, seen);
      // Any other id answers a prompt that was interrupted.
      if (answer?.id !== id) continue;
      if (answer.value !== null) return answer.value;
      const error = new Error("input is not available: no running cell came from a client that accepts prompts");
      throw Object.assign(error, { name: "StdinNotImplementedError" });
    }
  };
}

module.exports = { createPrompt };
