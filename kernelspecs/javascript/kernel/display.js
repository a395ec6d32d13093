"use strict";
// Turns values into MIME bundles, and provides the `display` global.

const { Buffer } = require("node:buffer");
const { inspect, types } = require("node:util");

const DISPLAY = Symbol.for("Jupyter.display");

/** @typedef {Record<string, unknown>} Bundle */
/**
 * @typedef {object} Options
 * @property {string} [id] Names the output, so that it can be updated.
 * @property {boolean} [update] Replaces the output of that `id` instead of adding one.
 * @property {object} [metadata]
 */

/** Returns a value's text, and never throws. @param {unknown} value */
function toText(value) {
  for (const options of [{}, { customInspect: false, showProxy: true }]) {
    try {
      return inspect(value, { depth: 4, ...options });
    } catch {
      // A custom inspector or a getter threw.
    }
  }
  return `[${typeof value} that cannot be shown]`;
}

/** @param {unknown} data @returns {unknown} Binary data as base64, anything else unchanged. */
function encodeBinary(data) {
  if (types.isAnyArrayBuffer(data)) return Buffer.from(data).toString("base64");
  if (ArrayBuffer.isView(data)) return Buffer.from(data.buffer, data.byteOffset, data.byteLength).toString("base64");
  return data;
}

/** @param {unknown} bundle @returns {Bundle} A copy that is plain JSON. */
function normalize(bundle) {
  if (typeof bundle !== "object" || bundle === null || Array.isArray(bundle) || types.isPromise(bundle)) {
    throw new TypeError("a MIME bundle is an object such as { 'text/html': '<b>hi</b>' }");
  }
  const encoded = Object.fromEntries(Object.entries(bundle).map(([mime, data]) => [mime, encodeBinary(data)]));
  return JSON.parse(JSON.stringify(encoded, (_, value) => (typeof value === "bigint" ? String(value) : value)));
}

/** @param {any} value @returns {Bundle} @throws What the value's own display method throws. */
function toBundle(value) {
  let method;
  try {
    // A catch-all proxy would claim to have the method.
    method = types.isProxy(value) ? undefined : value?.[DISPLAY];
  } catch {
    // It is shown as text.
  }
  const bundle = typeof method === "function" ? normalize(method.call(value)) : {};
  bundle["text/plain"] ??= toText(value);
  return bundle;
}

/** @param {import("./pipe.js").PipeWriter} output */
function createDisplay(output) {
  /** @param {unknown} bundle @param {Options} [options] */
  function raw(bundle, { id, update = false, metadata = {} } = {}) {
    if (update && id === undefined) throw new TypeError("an update needs the id of an earlier display");
    output.writeMessage(update ? "update_display_data" : "display_data", {
      data: normalize(bundle),
      metadata: Object(metadata),
      transient: id === undefined ? {} : { display_id: String(id) },
    });
  }

  /** @param {string} mime */
  const markup = (mime) => (/** @type {unknown} */ text, /** @type {Options=} */ options) =>
    raw({ [mime]: String(text), "text/plain": String(text) }, options);

  /** @param {string} mime */
  const image = (mime) => (/** @type {unknown} */ data, /** @type {Options=} */ options) => {
    const encoded = mime === "image/svg+xml" ? String(data) : encodeBinary(data);
    if (typeof encoded !== "string") throw new TypeError("an image is a Buffer, a typed array or a base64 string");
    raw({ [mime]: encoded, "text/plain": `<${mime}>` }, options);
  };

  /** @param {unknown} value @param {Options} [options] */
  function display(value, options) {
    raw(toBundle(value), options);
  }

  return Object.assign(display, {
    raw,
    html: markup("text/html"),
    markdown: markup("text/markdown"),
    svg: image("image/svg+xml"),
    png: image("image/png"),
    jpeg: image("image/jpeg"),
    /** @param {unknown} value @param {Options} [options] */
    json: (value, options) => raw({ "application/json": value, "text/plain": toText(value) }, options),
    /** @param {{wait?: boolean}} [options] With `wait`, clears when the next output arrives. */
    clear: ({ wait = false } = {}) => output.writeMessage("clear_output", { wait: Boolean(wait) }),
  });
}

module.exports = { createDisplay, toBundle, toText };
