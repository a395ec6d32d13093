// Replaces two functions of `crypto`, in every Node.js process of a session.
//
// `randomUUID` and `randomInt` draw thousands of bytes in advance, so two copies of a process that
// are restored from one checkpoint would give the same values. These versions use such bytes only
// within the millisecond in which they were drawn, which has passed after any restore.
"use strict";

const { Buffer } = require("node:buffer");
const crypto = require("node:crypto");
const process = require("node:process");

const INT_BYTES = 6;
const INT_VALUES = 2 ** (8 * INT_BYTES);

const { randomFillSync, randomInt: checkIntArguments } = crypto;
// Tests often replace the clock.
const { now } = Date;
const pool = Buffer.alloc(2048);
let [used, filledAt] = [0, NaN];

/** Returns that many random bytes from the pool, which is refilled in each new millisecond. */
function take(size) {
  if (now() !== filledAt || used + size > pool.length) {
    [used, filledAt] = [0, now()];
    randomFillSync(pool);
  }
  return pool.subarray(used, (used += size));
}

function randomUUID() {
  const bytes = take(16);
  // RFC 9562 gives these bits to the version and the variant.
  bytes[6] = (bytes[6] & 0x0f) | 0x40;
  bytes[8] = (bytes[8] & 0x3f) | 0x80;
  return bytes.toString("hex").replace(/(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
}

function randomInt(...args) {
  const callback = typeof args.at(-1) === "function" ? args.pop() : undefined;
  checkIntArguments(...args);
  const [min, max] = args[1] === undefined ? [0, args[0]] : args;
  const unbiased = INT_VALUES - (INT_VALUES % (max - min));
  let drawn;
  do drawn = take(INT_BYTES).readUIntBE(0, INT_BYTES);
  while (drawn >= unbiased);
  const value = min + (drawn % (max - min));
  return callback ? process.nextTick(callback, undefined, value) : value;
}

Object.assign(crypto, { randomInt, randomUUID });
Object.getPrototypeOf(crypto.webcrypto).randomUUID = randomUUID;
