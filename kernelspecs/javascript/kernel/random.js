"use strict";
/*
 * Randomness that can be made fresh in a clone of this process.
 *
 * A clone inherits the state of V8's generator, of OpenSSL's, and Node's caches of OpenSSL's
 * output. JavaScript can reseed none of them. So `Math.random` is replaced, and what `crypto`
 * returns is mixed with a key stream, which leaves it no weaker than it was. The wrappers go in
 * at start-up because cells keep references to these functions.
 *
 * What OpenSSL draws for itself (generated keys and primes, signature nonces, TLS) is out of
 * reach, and can repeat between clones until OpenSSL reseeds on its own schedule.
 */

const { Buffer } = require("node:buffer");
const crypto = require("node:crypto");
const { syncBuiltinESMExports } = require("node:module");

const { randomBytes, randomFill, randomFillSync, randomInt, randomUUID } = crypto;
const KEY_STREAM_BLOCK = 1 << 16;

/** The state of an sfc32 generator. */
const state = new Int32Array(4);
/** @type {crypto.Cipher} */
let keyStream;

function next32() {
  const result = (state[0] + state[1] + state[3]++) | 0;
  state[0] = state[1] ^ (state[1] >>> 9);
  state[1] = state[2] + (state[2] << 3);
  state[2] = ((state[2] << 21) | (state[2] >>> 11)) + result;
  return result;
}

function random() {
  return ((next32() >>> 5) * 2 ** 26 + (next32() >>> 6)) / 2 ** 53;
}

/**
 * @template {ArrayBufferView | ArrayBufferLike} T
 * @param {T} target
 * @param {number} [offset] In elements, as `crypto.randomFill` counts.
 * @param {number} [size] Likewise.
 */
function mix(target, offset = 0, size = Infinity) {
  const width = "BYTES_PER_ELEMENT" in target ? Number(target.BYTES_PER_ELEMENT) : 1;
  const whole = ArrayBuffer.isView(target) ? Buffer.from(target.buffer, target.byteOffset, target.byteLength) : Buffer.from(target);
  const bytes = whole.subarray(offset * width, (offset + size) * width);
  for (let at = 0; at < bytes.length; at += KEY_STREAM_BLOCK) {
    bytes.set(keyStream.update(bytes.subarray(at, at + KEY_STREAM_BLOCK)), at);
  }
  return target;
}

/** @param {Buffer} key 32 bytes. */
function reseed(key) {
  keyStream = crypto.createCipheriv("aes-256-ctr", key, Buffer.alloc(16));
  mix(state);
}

/**
 * Wraps a function that gives its result to a callback if it has one, and else returns it.
 * The original still checks the arguments.
 * @param {Function} original
 * @param {(result: any, ...args: any[]) => unknown} freshen
 */
function wrap(original, freshen) {
  /** @this {unknown} @param {any[]} args */
  function wrapper(...args) {
    if (typeof args.at(-1) !== "function") return freshen(original.apply(this, args), ...args);
    const callback = args.pop();
    return original.call(this, ...args, (/** @type {unknown} */ error, /** @type {unknown} */ result) =>
      error ? callback(error) : callback(error, freshen(result, ...args)),
    );
  }
  return Object.defineProperty(wrapper, "name", { value: original.name });
}

/** A uniform number stays uniform when it is rotated by an independent one. @param {number} value @param {number[]} bounds */
function freshenInt(value, ...bounds) {
  const [min, max] = bounds[1] === undefined ? [0, bounds[0]] : bounds;
  const [high, low] = mix(new BigUint64Array(2));
  return min + Number((BigInt(value - min) + ((high << 64n) | low)) % BigInt(max - min));
}

/** @param {string} uuid */
function freshenUuid(uuid) {
  const bytes = mix(Buffer.from(uuid.replaceAll("-", ""), "hex"));
  bytes[6] = (bytes[6] & 0x0f) | 0x40;
  bytes[8] = (bytes[8] & 0x3f) | 0x80;
  return bytes.toString("hex").replace(/^(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
}

function installRandom() {
  reseed(randomBytes(32));
  Math.random = random;

  const freshBytes = wrap(randomBytes, (bytes) => mix(bytes));
  /** @type {Parameters<typeof wrap>[1]} */
  const freshenRange = (target, _, offset, size) => mix(target, offset, size);
  Object.assign(crypto, {
    randomBytes: freshBytes,
    randomFill: wrap(randomFill, freshenRange),
    randomFillSync: wrap(randomFillSync, freshenRange),
    randomInt: wrap(randomInt, freshenInt),
    randomUUID: wrap(randomUUID, freshenUuid),
  });
  for (const alias of ["pseudoRandomBytes", "prng", "rng"]) {
    Object.defineProperty(crypto, alias, { value: freshBytes, writable: true, configurable: true });
  }
  // `crypto.getRandomValues` and the `crypto` global both lead here.
  const web = Object.getPrototypeOf(crypto.webcrypto);
  web.getRandomValues = wrap(web.getRandomValues, (array) => mix(array));
  web.randomUUID = wrap(web.randomUUID, freshenUuid);
  syncBuiltinESMExports();
}

/** @param {{seed: unknown}} content */
function refreshRandom({ seed }) {
  if (typeof seed !== "string" || !/^[0-9a-f]{64}$/i.test(seed)) throw new TypeError("seed must be 64 hex digits");
  reseed(Buffer.from(seed, "hex"));
  return { status: "ok" };
}

module.exports = { installRandom, refreshRandom };
