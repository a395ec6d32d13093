"use strict";
// Turns thrown values into the content of Jupyter's `error` message.

const { isNativeError } = require("node:util").types;
const { toText } = require("./display.js");
const { asWritten } = require("./shadows.js");

const MAX_CAUSES = 5;
const MAX_FRAMES = 20;
const MAX_QUOTE = 200;

/** @typedef {{name: string, code: string}} Source A cell, and its name in stack traces. */

/** @param {unknown} error @param {string} key @returns {unknown} Undefined if a getter throws. */
function read(error, key) {
  try {
    return Reflect.get(Object(error), key);
  } catch {
    return undefined;
  }
}

/** @param {unknown} error */
function summarize(error) {
  const [name, message] = [read(error, "name"), read(error, "message")];
  if (!isNativeError(error) && (typeof name !== "string" || typeof message !== "string")) {
    return { ename: "Error", evalue: typeof error === "string" ? error : toText(error) };
  }
  // Subclasses seldom set `name`.
  const ename = name === "Error" ? read(read(error, "constructor"), "name") : name;
  return {
    ename: typeof ename === "string" && ename !== "" && ename !== "Object" ? ename : "Error",
    evalue: typeof message === "string" ? message : toText(message),
  };
}

/** @param {unknown} error @param {string} message @returns {string[]} Frames in user code and packages. */
function framesOf(error, message) {
  const stack = read(error, "stack");
  if (typeof stack !== "string") return [];
  // A message can quote another stack.
  const header = message.includes("\n") ? stack.replace(message, "") : stack;
  const frames = header
    .split("\n")
    .filter((line) => line.startsWith("    at ") && !line.includes(__dirname) && !/[( ]node:|__cell__\.js:/.test(line))
    // Rewriting shifts the columns of a cell.
    .map((line) => line.replace(/(\bcell-[\w-]+:\d+):\d+/, "$1"));
  // Built-ins below the last frame with a position were called by the kernel.
  return frames.slice(0, frames.findLastIndex((frame) => /:\d+\)?$/.test(frame)) + 1);
}

/** @param {Source | undefined} source @param {number | null} line */
function quote(source, line) {
  const text = line === null ? undefined : source?.code.split(/\r\n|[\r\n\u2028\u2029]/)[line - 1];
  return text === undefined ? [] : [`  line ${line}: ${text.trim().slice(0, MAX_QUOTE)}`];
}

/**
 * Describes anything that was thrown, and never throws itself.
 * @param {unknown} error
 * @param {Source} [source] The cell that failed.
 * @param {number | null} [fallbackLine] The line to report if no frame is in that cell.
 */
function describeError(error, source, fallbackLine = null) {
  const { ename, evalue } = summarize(error);
  const frames = framesOf(error, evalue);
  const position = source && new RegExp(`[( ]${source.name}:(\\d+)`).exec(frames.join("\n"));
  const line = position ? Number(position[1]) : fallbackLine;

  const traceback = [`${ename}: ${evalue}`, ...quote(source, line), ...frames.slice(0, MAX_FRAMES)];
  const seen = new Set([undefined, error]);
  for (let cause = read(error, "cause"); !seen.has(cause) && seen.size < MAX_CAUSES + 2; cause = read(cause, "cause")) {
    seen.add(cause);
    const summary = summarize(cause);
    traceback.push(`Caused by ${summary.ename}: ${summary.evalue}`, ...framesOf(cause, summary.evalue).slice(0, MAX_FRAMES));
  }
  return { status: "error", ename, evalue: asWritten(evalue), traceback: traceback.map(asWritten), line };
}

/** @param {import("./syntax.js").ParseError} error @param {Source} source */
function describeSyntaxError({ message, loc: { line, column } }, source) {
  const evalue = asWritten(message).replace(/ \(\d+:\d+\)$/, "");
  const traceback = [`SyntaxError: ${evalue}`, ...quote(source, line), `    at ${source.name}:${line}:${column + 1}`];
  return { status: "error", ename: "SyntaxError", evalue, traceback, line };
}

module.exports = { describeError, describeSyntaxError };
