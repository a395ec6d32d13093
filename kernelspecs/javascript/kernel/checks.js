"use strict";
// Judges a try's check that has ended without an exception, by its final expression.

const console = require("node:console");
const { types } = require("node:util");
const { runInThisContext } = require("node:vm");

const { toText } = require("./display.js");
const { childrenOf, parse } = require("./syntax.js");

/** @typedef {import("./syntax.js").Node} Node */

/**
 * Matches the name of a function that throws on failure. `forEach` counts too, as a loop of
 * assertions.
 */
const ASSERTS = /(^|[."':])assert|^expect\(|\.forEach$/;
const MAY_ASSERT = /(^|[._]|[a-z](?=[A-Z]))([cC]heck|[eE]nsure|[tT]est|[vV]alidate|[vV]erify)(s?$|s?[_A-Z\d])[\w$]*$/;
const NAME = /^[\w$.]+$/;

let failedAssertions = 0;

/**
 * Counts the failures of `console.assert`, which only prints, so that a check that uses it can
 * fail.
 */
function watchConsoleAssertions() {
  const print = console.assert;
  console.assert = (holds, ...args) => {
    if (!holds) failedAssertions += 1;
    print(holds, ...args);
  };
}

/** @param {Node} node @param {string} source @returns {string | null} The text of the function that it calls. */
function calleeOf(node, source) {
  if (node.type === "AwaitExpression") return calleeOf(node.argument, source);
  return node.type === "CallExpression" ? source.slice(node.callee.start, node.callee.end) : null;
}

/** @param {Node} node A function's body. @returns {Node[]} The expressions that it returns. */
function returnedIn(node) {
  if (node.type === "ReturnStatement") return node.argument ? [node.argument] : [];
  return childrenOf(node).flatMap((child) => ("params" in child ? [] : returnedIn(child)));
}

/** @param {Node} node @returns {any} */
function firstFunction(node) {
  return "params" in node ? node : childrenOf(node).map(firstFunction).find(Boolean);
}

/**
 * Returns whether the function with this source returns nothing but the results of assertions. If
 * it can return anything else, `undefined` is a result and not a sign of success.
 * @param {string} text
 */
function returnsOnlyAssertions(text) {
  // The text of a method is no expression by itself.
  const isExpression = /^(async\s*)?(function\b|\(|[\w$]+\s*=>)/.test(text);
  const { source, program } = parse(isExpression ? `(${text})` : `({${text}})`);
  const { body } = firstFunction(program);
  const returned = body.type === "BlockStatement" ? returnedIn(body) : [body];
  return returned.every((each) => ASSERTS.test(calleeOf(each, source) ?? ""));
}

/** @param {string} callee */
function isAssertion(callee) {
  if (ASSERTS.test(callee)) return true;
  if (!NAME.test(callee)) return false;
  try {
    const called = runInThisContext(callee);
    // At the kernel's start, loading these would open the real standard error as a stream.
    const [assert, test] = [require("node:assert"), require("node:test")];
    if ([assert, assert.strict, test].some((each) => Object.values(each).includes(called))) return true;
    return MAY_ASSERT.test(callee) && returnsOnlyAssertions(Function.prototype.toString.call(called));
  } catch {
    return false;
  }
}

/** @param {any} value @param {string | null} callee @returns {string | null} Why the check fails, or null if it passes. */
function failureReason(value, callee) {
  if (value === undefined && callee && isAssertion(callee)) return null;
  if (value === undefined) return "The check's value is undefined. End it with something true, or with `assert`.";
  if (!value) return `The check's value is false: ${toText(value)}`;
  if (typeof value === "function" || types.isPromise(value) || types.isGeneratorObject(value)) {
    return "The check's value is ambiguous: it is a function, a promise or a generator, and not its result.";
  }
  if (Array.isArray(value) && value.includes(false)) {
    return "The check's value is ambiguous: this array has several. Use `every` or `some`.";
  }
  if (callee?.endsWith("spawnSync") && value.status !== 0) return "The check's command failed.";
  return null;
}

/** The verdict on one check. Create it before the check runs. */
class Check {
  #final;
  #source;
  #failedBefore = failedAssertions;

  /** @param {Node | undefined} final The check's last expression. @param {string} source */
  constructor(final, source) {
    this.#final = final;
    this.#source = source;
  }

  /** @param {unknown} value */
  verdict(value) {
    let reason = this.#final ? failureReason(value, calleeOf(this.#final, this.#source)) : null;
    if (failedAssertions > this.#failedBefore) reason = "A `console.assert` of the check failed.";
    return { passed: reason === null, reason };
  }
}

module.exports = { Check, watchConsoleAssertions };
