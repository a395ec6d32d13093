"use strict";
// Lists the user's variables, without running any of the user's code.

const { inspect, types } = require("node:util");
const { stringAt, typeName } = require("./reflection.js");

const MAX_VARIABLES = 200;
const MAX_PREVIEW = 80;
/** More items than this cannot fit in a preview. */
const MAX_ITEMS = 30;
const TYPED_ARRAY = Object.getPrototypeOf(Uint8Array.prototype);

/** @type {Set<string>} */
let builtins = new Set();
/** @type {Set<string>} */
const declared = new Set();

/** Takes the globals that exist now as not the user's. */
function markBuiltins() {
  builtins = new Set(Object.getOwnPropertyNames(globalThis));
}

/** A declared name is the user's even if it hides a built-in. @param {Iterable<string>} names */
function markDeclared(names) {
  for (const name of names) declared.add(name);
}

/** @param {string} name */
function isBuiltin(name) {
  return builtins.has(name) && !declared.has(name);
}

/** @param {unknown} value @returns {number | null} */
function sizeOf(value) {
  if (types.isProxy(value)) return null;
  if (typeof value === "string" || Array.isArray(value)) return value.length;
  if (types.isTypedArray(value)) return Reflect.get(TYPED_ARRAY, "length", value);
  if (types.isMap(value)) return Reflect.get(Map.prototype, "size", value);
  if (types.isSet(value)) return Reflect.get(Set.prototype, "size", value);
  return null;
}

/** @template T @param {Iterable<T>} items @param {(item: T) => string} show */
function list(items, show) {
  const shown = [];
  for (const item of items) if (shown.push(show(item)) === MAX_ITEMS) break;
  return shown.join(", ");
}

/**
 * `util.inspect` will not do for objects: it reads `Symbol.toStringTag`, `name` and `stack`.
 * @param {any} value
 * @param {number} depth How many levels of objects to open.
 * @returns {string}
 */
function preview(value, depth) {
  if (Object(value) !== value) return inspect(typeof value === "string" ? value.slice(0, MAX_PREVIEW) : value, { breakLength: Infinity });
  if (types.isProxy(value)) return "[Proxy]";
  if (typeof value === "function") return `[Function ${stringAt(value, "name") || "(anonymous)"}]`;
  if (types.isDate(value)) return inspect(new Date(Date.prototype.getTime.call(value)));
  if (types.isRegExp(value)) return `/${Reflect.get(RegExp.prototype, "source", value)}/`;
  if (types.isNativeError(value)) return `${typeName(value)}: ${stringAt(value, "message")}`;
  if (depth === 0 || types.isModuleNamespaceObject(value)) return `[${typeName(value)}]`;

  /** @param {unknown} item */
  const inner = (item) => preview(item, depth - 1);
  /** @param {string | number} key */
  const at = (key) => {
    const property = Object.getOwnPropertyDescriptor(value, key);
    return property?.get ? "[Getter]" : inner(property?.value);
  };
  if (types.isMap(value)) return `{${list(Map.prototype.entries.call(value), (entry) => entry.map(inner).join(" => "))}}`;
  if (types.isSet(value)) return `{${list(Set.prototype.values.call(value), inner)}}`;
  const size = sizeOf(value);
  if (size !== null) return `[${list(Array(Math.min(size, MAX_ITEMS)).keys(), at)}]`;
  return `{${list(Object.keys(value), (key) => `${key}: ${at(key)}`)}}`;
}

/** @param {string} name */
function describeVariable(name) {
  const { get, value } = Object.getOwnPropertyDescriptor(globalThis, name) ?? {};
  if (get) return { name, type: "getter", shape: null, preview: "[Getter]" };
  const text = preview(value, 2);
  return {
    name,
    type: typeName(value),
    shape: sizeOf(value)?.toString() ?? null,
    preview: text.length > MAX_PREVIEW ? `${text.slice(0, MAX_PREVIEW - 1)}…` : text,
  };
}

function listVariables() {
  const names = Object.getOwnPropertyNames(globalThis).filter((name) => !isBuiltin(name));
  return { status: "ok", variables: names.slice(0, MAX_VARIABLES).map(describeVariable) };
}

module.exports = { isBuiltin, listVariables, markBuiltins, markDeclared };
