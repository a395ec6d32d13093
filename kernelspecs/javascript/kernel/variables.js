"use strict";
// Finds the variables that a cell made, changed or deleted, or all of them, without running any of the user's code.

const { types } = require("node:util");
const { dialect } = require("./dialect.js");
const { typeName } = require("./reflection.js");
const { asWritten } = require("./shadows.js");
const { isToolsGlobal } = require("./tools.js");

const MAX_VARIABLES = 20;
const MAX_LISTED = 500;
const PREVIEW_ITEMS = 8;
const MAX_CHARS = 100;
/** Bounds the work for each cell, if code has filled the global object. */
const MAX_WATCHED = 2000;
const TYPED_ARRAY = Object.getPrototypeOf(Uint8Array.prototype);

/** @type {Set<string>} */
let builtins = new Set();
/** @type {Set<string>} */
const declared = new Set();

/** Records the globals that exist now, which are not the user's variables. */
function markBuiltins() {
  builtins = new Set(Object.getOwnPropertyNames(globalThis));
}

/** Records names as the user's, even if they hide a built-in. @param {Iterable<string>} names */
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

/** @type {WeakMap<object, number>} */
const identities = new WeakMap();
let lastIdentity = 0;

/**
 * Returns a value that changes when the variable gets another value or size, and that keeps no
 * object alive.
 * @param {unknown} value
 */
function fingerprint(value) {
  if (typeof value === "string") return `string ${value.length} ${value.length > MAX_CHARS ? "" : value}`;
  if (value === null || (typeof value !== "object" && typeof value !== "function")) return value;
  if (!identities.has(value)) identities.set(value, ++lastIdentity);
  return `object ${identities.get(value)} ${sizeOf(value)}`;
}

function userVariables() {
  const names = Object.getOwnPropertyNames(globalThis).filter((name) => !isBuiltin(name) && !dialect.helpers?.test(name));
  return names
    .slice(-MAX_WATCHED)
    .map((name) => ({ name, ...Object.getOwnPropertyDescriptor(globalThis, name) }))
    .filter(({ value }) => !isToolsGlobal(value));
}

/** @param {Set<string>} declaring What the cell about to run declares. @returns A function that lists the changes since. */
function watchVariables(declaring) {
  const before = new Map(userVariables().map(({ name, value }) => [name, fingerprint(value)]));
  return () => ({
    variables: userVariables()
      .filter(({ name, value }) => {
        // A declaration is hoisted, so it leaves `undefined` even if the cell fails before it.
        if (value === undefined && !before.has(name)) return false;
        return declaring.has(name) || !Object.is(before.get(name), fingerprint(value));
      })
      .slice(0, MAX_VARIABLES)
      .map(describe),
    deleted: [...before.keys()]
      .filter((name) => !Object.hasOwn(globalThis, name))
      .slice(0, MAX_VARIABLES)
      .map((name) => name.slice(0, MAX_CHARS)),
  });
}

/** @param {{name: string, value?: unknown}} variable */
function describe({ name, value }) {
  return {
    name: asWritten(name).slice(0, MAX_CHARS),
    type: typeName(value).slice(0, MAX_CHARS),
    shape: sizeOf(value)?.toString() ?? null,
  };
}

/** @param {unknown} value @param {number} depth @returns {string} */
function brief(value, depth) {
  if (typeof value === "string") return JSON.stringify(value.slice(0, MAX_CHARS));
  if (value === null || (typeof value !== "object" && typeof value !== "function")) return String(value);
  if (depth === 0 || types.isProxy(value)) return "…";
  const isList = Array.isArray(value) || types.isTypedArray(value);
  if (!isList && Object.getPrototypeOf(value) !== Object.prototype) return "…";
  const length = Math.min(sizeOf(value) ?? 0, PREVIEW_ITEMS + 1);
  const keys = isList ? Array.from({ length }, (_, index) => String(index)) : Object.keys(value);
  const items = keys.slice(0, PREVIEW_ITEMS).map((key) => {
    const property = Object.getOwnPropertyDescriptor(value, key);
    return (isList ? "" : `${key}: `) + (property?.get ? "…" : brief(property?.value, depth - 1));
  });
  const text = items.join(", ") + (keys.length > PREVIEW_ITEMS ? ", …" : "");
  return isList ? `[${text}]` : `{${text}}`;
}

function listVariables() {
  const variables = userVariables()
    .slice(-MAX_LISTED)
    .map((variable) => {
      const text = "value" in variable ? brief(variable.value, 2) : "…";
      const value = text.length > MAX_CHARS ? `${text.slice(0, MAX_CHARS)}…` : text;
      return { ...describe(variable), value: text === "…" ? null : value };
    });
  return { status: "ok", variables };
}

module.exports = { isBuiltin, listVariables, markBuiltins, markDeclared, watchVariables };
