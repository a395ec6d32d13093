"use strict";
// Defines properties of the global object, which is where cells keep their variables.

/** The name under which rewritten cells reach the kernel. */
const HOOKS = "__kernel";

/** @param {Record<string, unknown>} values Globals that cells are free to replace. */
function defineGlobals(values) {
  for (const [name, value] of Object.entries(values)) {
    Object.defineProperty(globalThis, name, { value, writable: true, configurable: true });
  }
}

/**
 * Turns accessors into plain variables. `var crypto = ...` would otherwise do nothing,
 * because Node's `crypto` global has no setter.
 * @param {Iterable<string>} names
 */
function makeAssignable(names) {
  for (const name of names) {
    const property = Object.getOwnPropertyDescriptor(globalThis, name);
    if (property?.get && property.configurable) defineGlobals({ [name]: Reflect.get(globalThis, name) });
  }
}

module.exports = { HOOKS, defineGlobals, makeAssignable };
