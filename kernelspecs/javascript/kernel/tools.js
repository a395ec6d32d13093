"use strict";
// Provides `tools`, with which a cell calls its client's functions. kernelgate/guest/tool_calls.py
// describes the relay's side.

const { Buffer } = require("node:buffer");
const { connect } = require("node:net");

const { defineGlobals } = require("./globals.js");

const PATH = "/tmp/.tools.socket";
const MAX_CONCURRENT = 64;
const NO_CELL = "tools can be called only while a cell that was given them runs";

/** @typedef {{name: string, description: string | null, input_schema: object | null}} Definition */

/** The tool failed, or the call was refused. */
class ToolError extends Error {}
ToolError.prototype.name = "ToolError";

/** @type {Record<string, unknown>} The tools of the running cell. */
const tools = Object.create(null);
/** @type {PropertyDescriptor | undefined} A variable of the user's that has the same name. */
let hidden;
/**
 * The calls of the running cell. A waiting call that is left over from an earlier cell never
 * starts.
 */
let calls = newCalls();

function newCalls() {
  return { underWay: 0, waiting: /** @type {(() => void)[]} */ ([]) };
}

/** @param {string} line @returns {Promise<{output?: unknown, error?: string}>} */
function exchange(line) {
  return new Promise((resolve) => {
    /** @type {Buffer[]} */
    const chunks = [];
    const relay = connect(PATH);
    relay.on("data", (chunk) => chunks.push(Buffer.from(chunk)));
    relay.on("error", () => {});
    relay.on("close", () => {
      try {
        resolve(JSON.parse(Buffer.concat(chunks).toString()));
      } catch {
        resolve({ error: NO_CELL });
      }
    });
    relay.write(line);
  });
}

/** @param {string} name @param {unknown} input */
async function call(name, input) {
  if (typeof input !== "object" || input === null || Array.isArray(input)) {
    throw new TypeError(`the tool ${name} takes one object, as in {key: value}`);
  }
  const line = `${JSON.stringify({ name, input })}\n`;
  // The error is made here, so that its stack has the line of the call.
  const failure = new ToolError();
  const mine = calls;
  if (mine.underWay < MAX_CONCURRENT) mine.underWay += 1;
  else await new Promise((resolve) => mine.waiting.push(() => resolve(null)));
  const { output, error } = mine === calls ? await exchange(line) : { error: NO_CELL };
  const next = mine.waiting.shift();
  if (next) next();
  else mine.underWay -= 1;
  if (error === undefined) return output;
  failure.stack = failure.stack?.replace(/^.*/, () => `ToolError: ${error}`);
  throw Object.defineProperty(failure, "message", { value: error, writable: true, configurable: true });
}

/** Defines `tools` for the cell that is about to run. @param {Definition[] | undefined} definitions */
function provideTools(definitions) {
  removeTools();
  if (!definitions?.length) return;
  for (const { name, description, input_schema } of definitions) {
    const tool = (/** @type {unknown} */ input = {}) => call(name, input);
    tools[name] = Object.assign(tool, { description, input_schema });
  }
  hidden = Object.getOwnPropertyDescriptor(globalThis, "tools");
  if (hidden?.configurable === false) Reflect.set(globalThis, "tools", tools);
  else defineGlobals({ tools });
  if (!Object.hasOwn(globalThis, "ToolError")) defineGlobals({ ToolError });
}

/** Removes the tools after a cell, however it ended, and restores a variable that they hid. */
function removeTools() {
  const names = Object.keys(tools);
  if (names.length === 0) return;
  for (const name of names) delete tools[name];
  calls = newCalls();
  if (hidden && Object.getOwnPropertyDescriptor(globalThis, "tools")?.value === tools) {
    Reflect.defineProperty(globalThis, "tools", hidden);
  }
  hidden = undefined;
}

/** Returns whether a global is one of this module's, and so not the user's. @param {unknown} value */
function isToolsGlobal(value) {
  return value === tools || value === ToolError;
}

module.exports = { provideTools, isToolsGlobal, removeTools };
