"use strict";
// Runs a cell.

const { Session } = require("node:inspector");
const { setImmediate: nextTurn } = require("node:timers/promises");
const { isPromise } = require("node:util").types;
const { runInThisContext } = require("node:vm");

const { toBundle } = require("./display.js");
const { describeError, describeSyntaxError } = require("./errors.js");
const { HOOKS, makeAssignable } = require("./globals.js");
const { releaseImmediate } = require("./immediates.js");
const { importMeta, importModule, importNames } = require("./modules.js");
const { rewrite } = require("./rewrite.js");
const { giveTools, takeTools } = require("./tools.js");
const { markDeclared, watchVariables } = require("./variables.js");

/**
 * @typedef {object} Cell
 * @property {number} id
 * @property {unknown} [result]
 * @property {{error: unknown, line: number}} [blamed] For errors whose stack does not name the cell.
 */

/** @type {Cell | null} */
let current = null;
let lastId = 0;
/** @type {(() => object) | null} What the last cell has changed. An interrupt may ask more than once. */
let findChanges = null;
/** @type {unknown} */
let received;

const session = new Session();
session.connect();

// The cell's own frame has to be in the stack, even from deep inside a library.
Error.stackTraceLimit = 50;

/** What rewritten cells (rewrite.js) and inspector commands call. */
const hooks = {
  import: importModule,
  importMeta,
  importNames,
  releaseImmediate,

  /** @param {number} id @param {number} line @param {unknown} value */
  wait(id, line, value) {
    const never = () => new Promise(() => {});
    return Promise.resolve(value).then(
      (result) => (current?.id === id ? result : never()),
      (error) => (current?.id === id ? Promise.reject(hooks.blame(id, line, error)) : never()),
    );
  },

  /** @param {number} id @param {number} line @param {unknown} error */
  blame(id, line, error) {
    if (current?.id === id) current.blamed = { error, line };
    return error;
  },

  /** @param {number} id @param {number} line @param {unknown} value */
  result(id, line, value) {
    if (current?.id === id) current.result = value;
  },

  /** @param {number} id @param {number} line @param {unknown} value */
  callResult(id, line, value) {
    if (!isPromise(value)) return hooks.result(id, line, value);
    return hooks.wait(id, line, value).then((result) => hooks.result(id, line, result));
  },

  constants: new Proxy(globalThis, {
    set() {
      throw new TypeError("Assignment to constant variable.");
    },
  }),

  /** @param {unknown} value */
  receive(value) {
    received = value;
  },
};
Object.defineProperty(globalThis, HOOKS, { value: hooks });

/** @param {import("node:inspector").Runtime.RemoteObject} remote @returns {unknown} The value behind a handle. */
function dereference({ objectId, unserializableValue, value }) {
  if (objectId === undefined) return unserializableValue ? runInThisContext(unserializableValue) : value;
  // A session on its own thread answers before `post` returns.
  session.post("Runtime.callFunctionOn", {
    objectId,
    functionDeclaration: `(value) => ${HOOKS}.receive(value)`,
    arguments: [{ objectId }],
  });
  session.post("Runtime.releaseObject", { objectId });
  const result = received;
  received = undefined;
  return result;
}

/**
 * @param {string} expression
 * @returns {Promise<import("node:inspector").Runtime.ExceptionDetails | undefined>}
 */
function evaluate(expression) {
  return new Promise((resolve, reject) => {
    const params = { expression, replMode: true, awaitPromise: true };
    session.post("Runtime.evaluate", params, (error, /** @type {any} */ response) => {
      if (!error) resolve(response.exceptionDetails);
      // A cell that awaits what nothing can resolve, or was terminated, ends by an interrupt.
      else if (!/collected|terminated/.test(error.message)) reject(error);
    });
  });
}

/**
 * Finds the line of code that the parser accepted and V8 did not, such as newer syntax.
 * @param {import("node:inspector").Runtime.ExceptionDetails} failure
 */
function uncompiledLine({ exception, lineNumber, text }) {
  return text === "Uncaught" && exception?.className === "SyntaxError" ? lineNumber + 1 : null;
}

/** @param {string} expression */
function evaluateUserExpression(expression) {
  try {
    return { status: "ok", data: toBundle(runInThisContext(expression, { displayErrors: false })), metadata: {} };
  } catch (error) {
    return describeError(error);
  }
}

/**
 * @param {{code: string, silent: boolean, number: number | null, expressions: Record<string, string>,
 *   tools?: import("./tools.js").Definition[]}} request
 */
async function execute({ code, silent, number, expressions, tools }) {
  if (typeof code !== "string") throw new TypeError("code must be a string");
  /** @type {Cell} */
  const cell = (current = { id: ++lastId });
  const name = number === null ? `cell-unnumbered-${cell.id}` : `cell-${number}`;
  findChanges = null;

  let rewritten;
  try {
    rewritten = rewrite(code, cell.id);
  } catch (error) {
    if (!Object.hasOwn(Object(error), "loc")) throw error;
    return describeSyntaxError(/** @type {import("./syntax.js").ParseError} */ (error), { name, code });
  }
  makeAssignable(rewritten.declared);
  markDeclared(rewritten.declared);
  const changesOfCell = (findChanges = watchVariables(rewritten.declared));
  giveTools(tools);
  const failure = await evaluate(`${rewritten.script}\n//# sourceURL=${name}`);
  // Rejections that the cell left unhandled are reported in this turn, as part of its output.
  await nextTurn();
  if (current === cell) {
    current = null;
    takeTools();
  }
  const changes = changesOfCell();

  if (failure) {
    const error = failure.exception && dereference(failure.exception);
    const blamed = cell.blamed && Object.is(cell.blamed.error, error) ? cell.blamed.line : null;
    return { ...describeError(error, { name, code }, blamed ?? uncompiledLine(failure)), ...changes };
  }
  return {
    status: "ok",
    ...changes,
    data: silent || cell.result === undefined ? null : toBundle(cell.result),
    expressions: Object.fromEntries(Object.entries(expressions).map(([key, text]) => [key, evaluateUserExpression(text)])),
  };
}

/** Stops the running cell from getting past its present `await`. @returns What it has changed. */
function abandonCell() {
  current = null;
  takeTools();
  return findChanges?.() ?? {};
}

module.exports = { abandonCell, execute };
