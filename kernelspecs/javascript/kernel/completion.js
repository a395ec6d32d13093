"use strict";
// Completion and inspection of dotted names. Nothing is evaluated, so typing has no effects.

const { keywordTypes } = /** @type {{keywordTypes: object}} */ (/** @type {unknown} */ (require("acorn")));
const { toText } = require("./display.js");
const { HOOKS } = require("./globals.js");
const { findProperty, prototypeChain, typeName } = require("./reflection.js");
const { asWritten, globalName } = require("./shadows.js");
const { isBuiltin } = require("./variables.js");

const KEYWORDS = [...Object.keys(keywordTypes), "async", "await", "let", "yield"];
const IDENTIFIER = /^[\p{ID_Start}$_][\p{ID_Continue}$]*$/u;
const PATH_AT_END = /(?:[\p{ID_Continue}$]|\??\.)*$/u;
/** Bounds the time that PATH_AT_END can take. */
const MAX_PATH = 500;

/** @typedef {{code: string, cursor_pos?: number, detail_level?: number}} Request */

/**
 * Splits the code at the cursor, which the protocol counts in code points and not in UTF-16 units.
 * @param {Request} request
 */
function splitAtCursor({ code, cursor_pos: position }) {
  const characters = [...code];
  const cursor = Math.min(position ?? Infinity, characters.length);
  return { cursor, before: characters.slice(0, cursor).join(""), after: characters.slice(cursor).join("") };
}

/** @param {string} text @returns {string[]} The parts of the dotted name that ends the text. */
function pathAtEnd(text) {
  const dotted = PATH_AT_END.exec(text.slice(-MAX_PATH))?.[0] ?? "";
  return dotted.replace(/^.*\.\.\./, "").split(/\??\./);
}

/** Looks a dotted name up, and calls no getter of the user's. @param {string[]} path @returns {{value: unknown} | null} */
function resolve(path) {
  /** @type {unknown} */
  let value = globalThis;
  for (const key of path.map((name, index) => (index === 0 ? globalName(name) : name))) {
    const property = findProperty(value, key);
    // Node loads many of its own globals through getters.
    if (!property || (property.get && !(value === globalThis && isBuiltin(key)))) return null;
    value = property.get ? property.get.call(value) : property.value;
  }
  return { value };
}

/** @param {unknown} value */
function propertyNames(value) {
  const links = [...prototypeChain(value)];
  // The own names of these are indexes, perhaps millions of them.
  const indexed = links.length > 0 && (typeof value === "string" || Array.isArray(value) || ArrayBuffer.isView(value));
  return links.slice(indexed ? 1 : 0).flatMap((link) => Object.getOwnPropertyNames(link));
}

/** @param {Request} request */
function complete(request) {
  const { cursor, before } = splitAtCursor(request);
  const path = pathAtEnd(before);
  const prefix = path.pop() ?? "";
  const names = [...propertyNames(resolve(path)?.value), ...(path.length === 0 ? KEYWORDS : [])];
  const matches = [...new Set(names.map(asWritten))].filter((name) => name.startsWith(prefix) && name !== HOOKS && IDENTIFIER.test(name));
  return { status: "ok", matches: matches.sort(), cursor_start: cursor - [...prefix].length, cursor_end: cursor, metadata: {} };
}

/** @param {Request} request */
function inspectName(request) {
  const { before, after } = splitAtCursor(request);
  const rest = /^[\p{ID_Continue}$]*/u.exec(after)?.[0] ?? "";
  // Just after an opening parenthesis, the question is about the function.
  const path = pathAtEnd((before + rest).replace(/\($/, ""));
  const found = resolve(path);
  if (!found) return { status: "ok", found: false, data: {}, metadata: {} };

  const { value } = found;
  let text = typeof value === "function" ? Function.prototype.toString.call(value) : toText(value);
  if (typeof value === "function" && !request.detail_level) text = text.split("\n", 1)[0];
  return { status: "ok", found: true, data: { "text/plain": `${path.join(".")}: ${typeName(value)}\n${text}` }, metadata: {} };
}

module.exports = { complete, inspectName };
