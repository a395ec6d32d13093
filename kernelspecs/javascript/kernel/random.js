"use strict";
// Replaces `Math.random` with a generator that a fork can reseed, which V8's own does not allow.

const { Buffer } = require("node:buffer");
const { randomFillSync } = require("node:crypto");

const state = randomFillSync(new Uint32Array(4));

/** @param {number} word @param {number} bits */
const rotate = (word, bits) => (word << bits) | (word >>> (32 - bits));

/** @returns {number} The next 32 bits of the generator xoshiro128**. */
function next() {
  const result = Math.imul(rotate(Math.imul(state[1], 5), 7), 9);
  const shifted = state[1] << 9;
  state[2] ^= state[0];
  state[3] ^= state[1];
  state[1] ^= state[2];
  state[0] ^= state[3];
  state[2] ^= shifted;
  state[3] = rotate(state[3], 11);
  return result;
}

function installRandom() {
  const random = () => ((next() >>> 5) * 2 ** 26 + (next() >>> 6)) / 2 ** 53;
  Math.random = random;
}

/** @param {{seed: string}} request The seed is hexadecimal. */
function reseed({ seed }) {
  new Uint8Array(state.buffer).set(Buffer.from(seed, "hex").subarray(0, state.byteLength));
  return { status: "ok" };
}

module.exports = { installRandom, reseed };
