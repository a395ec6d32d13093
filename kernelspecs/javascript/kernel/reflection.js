"use strict";
// Looks into values without running getters or proxy traps.

const { isProxy } = require("node:util").types;

/** @param {unknown} value @returns {Generator<object>} The value and its prototypes, up to any proxy. */
function* prototypeChain(value) {
  if (value === null || value === undefined) return;
  for (let link = Object(value); link !== null && !isProxy(link); link = Object.getPrototypeOf(link)) yield link;
}

/** @param {unknown} value @param {string} key */
function findProperty(value, key) {
  for (const link of prototypeChain(value)) {
    const property = Object.getOwnPropertyDescriptor(link, key);
    if (property) return property;
  }
  return undefined;
}

/** @param {unknown} value @param {string} key @returns {string} Empty unless it is a string in a data property. */
function stringAt(value, key) {
  const found = findProperty(value, key)?.value;
  return typeof found === "string" ? found : "";
}

/** @param {unknown} value @returns {string} The class of an object, or else its `typeof`. */
function typeName(value) {
  if (value === null) return "null";
  if (isProxy(value)) return "Proxy";
  if (typeof value !== "object") return typeof value;
  return stringAt(findProperty(value, "constructor")?.value, "name") || "Object";
}

module.exports = { findProperty, prototypeChain, stringAt, typeName };
