"use strict";
// Converts between Jupyter messages and their ZeroMQ frames. It does no I/O.

const { Buffer } = require("node:buffer");
const { createHmac, randomUUID, timingSafeEqual } = require("node:crypto");

const PROTOCOL_VERSION = "5.3";
const DELIMITER = Buffer.from("<IDS|MSG>");

/**
 * @typedef {object} Message
 * @property {Buffer[]} identities
 * @property {{msg_type: string}} header
 * @property {Record<string, any>} content
 */

/**
 * Returns JSON without lone surrogates, which strict readers refuse and Python cannot encode again.
 * `JSON.stringify` escapes no other surrogates; escaped backslashes are matched to skip them.
 * @param {object} value
 */
function toJson(value) {
  const json = JSON.stringify(value);
  if (!json.includes("\\ud")) return json;
  return json.replace(/\\\\|\\ud[89a-f][0-9a-f]{2}/g, (escape) => (escape.length === 2 ? escape : "\ufffd"));
}

/** Encodes, signs, verifies and decodes the messages of one kernel. */
class Wire {
  #key;
  #hash;
  #session = randomUUID();
  #sent = 0;

  /** @param {string} key Empty for no signatures. @param {string} scheme Such as "hmac-sha256". */
  constructor(key, scheme) {
    this.#key = key;
    this.#hash = scheme.replace(/^hmac-/, "");
  }

  /**
   * @param {string} type
   * @param {object} content
   * @param {object} parent The header of the request that this message belongs to.
   * @returns {Buffer[]} The frames that follow the identities or the topic.
   */
  encode(type, content, parent) {
    const header = {
      msg_id: `${this.#session}_${this.#sent++}`,
      msg_type: type,
      session: this.#session,
      username: "kernel",
      date: new Date().toISOString(),
      version: PROTOCOL_VERSION,
    };
    const parts = [header, parent, {}, content].map((part) => Buffer.from(toJson(part)));
    return [DELIMITER, this.#sign(parts), ...parts];
  }

  /** @param {Buffer[]} frames @returns {Message} @throws If malformed or wrongly signed. */
  decode(frames) {
    const start = frames.findIndex((frame) => frame.equals(DELIMITER));
    const [signature, ...parts] = frames.slice(start + 1, start + 6);
    if (start < 0 || parts.length < 4) throw new Error("frames are missing");
    const expected = this.#sign(parts);
    if (this.#key && !(signature.length === expected.length && timingSafeEqual(signature, expected))) {
      throw new Error("the signature is wrong");
    }
    const header = JSON.parse(parts[0].toString());
    if (typeof header?.msg_type !== "string") throw new Error("the header has no msg_type");
    return { identities: frames.slice(0, start), header, content: Object(JSON.parse(parts[3].toString())) };
  }

  /** @param {Buffer[]} parts */
  #sign(parts) {
    if (!this.#key) return Buffer.alloc(0);
    const hmac = createHmac(this.#hash, this.#key);
    for (const part of parts) hmac.update(part);
    return Buffer.from(hmac.digest("hex"));
  }
}

module.exports = { PROTOCOL_VERSION, Wire };
