"use strict";
// Runs one cell on the main thread, and builds its reply.
//
// The cell is rewritten (rewrite.js) and evaluated through the inspector, whose REPL mode allows
// top-level await. It ends when its code and its pending work (pending.js) are done, when one of
// its callbacks throws, when it calls `process.exit`, or when it is interrupted.

const { Session } = require("node:inspector");
const process = require("node:process");
const { setImmediate: nextTurn } = require("node:timers/promises");
const { isPromise } = require("node:util").types;
const { runInThisContext } = require("node:vm");

const { Check } = require("./checks.js");
const { toBundle } = require("./display.js");
const { describeError, describeSyntaxError } = require("./errors.js");
const { HOOKS, makeAssignable } = require("./globals.js");
const { releaseImmediate } = require("./immediates.js");
const { importMeta, importModule, importNames } = require("./modules.js");
const { PendingWork } = require("./pending.js");
const { forgetChangedModules } = require("./reloading.js");
const { rewrite } = require("./rewrite.js");
const { beginScript } = require("./script.js");
const { restoreName } = require("./shadows.js");
const { provideTools, removeTools } = require("./tools.js");
const { markDeclared, watchVariables } = require("./variables.js");

/**
 * @typedef {object} Cell
 * @property {number} id
 * @property {import("./errors.js").Source} source
 * @property {boolean} silent
 * @property {Record<string, string>} expressions
 * @property {PendingWork} work
 * @property {Check} [check] Present if the cell is a try's check.
 * @property {Function[]} exitListeners The `exit` listeners that existed before the cell.
 * @property {Promise<unknown>[]} entries The promises that its entry points, such as `main()`, returned.
 * @property {() => void} [onReturn]
 * @property {() => void} [onUncaught]
 * @property {Failure} [uncaught] The error that one of its callbacks threw.
 * @property {boolean} [isWaiting] Whether its own code has finished, so that only pending work is left.
 * @property {unknown} [result]
 * @property {{error: unknown, line: number}} [errorLine] The line of its latest `throw` or failed `await`.
 */
/** @typedef {{error: unknown, line: number | null}} Failure The line is used if the error's stack does not name the cell. */

const USERS_FRAME = /[( ](cell-|file:|\/(?!srv\/))/;

/** @type {Cell | null} */
let current = null;
let lastId = 0;
/** @type {(() => object) | null} Returns the variables that the last cell changed. An interrupt may call it again. */
let findChanges = null;
/** @type {unknown} */
let received;
/** @type {WeakSet<Function>} */
const ownListeners = new WeakSet();

const session = new Session();
session.connect();

// The cell's own frame has to be in the stack, even from deep inside a library.
Error.stackTraceLimit = 50;

/**
 * The functions that rewritten cells (rewrite.js) and inspector commands call. Most take the id of
 * the calling cell and the line of the call, and do nothing for a cell that has already ended.
 */
const hooks = {
  import: importModule,
  importMeta,
  importNames,
  restoreName,

  /** Prepares for a termination. It is called on top of the stack that is about to be unwound. */
  beforeTermination() {
    releaseImmediate();
    // If one of the cell's callbacks is cut short, the cell counts as interrupted.
    if (current && USERS_FRAME.test(String(new Error().stack))) current.isWaiting = false;
  },

  /**
   * Wraps the operand of a top-level `await`, which then never resumes a cell that has ended.
   * @param {number} id
   * @param {number} line
   * @param {unknown} value
   */
  wait(id, line, value) {
    const never = () => new Promise(() => {});
    return Promise.resolve(value).then(
      (result) => (current?.id === id ? result : never()),
      (error) => (current?.id === id ? Promise.reject(hooks.noteErrorLine(id, line, error)) : never()),
    );
  },

  /**
   * Awaits an import, and moves its error from line 1, where imports run, to the line of the
   * statement.
   * @param {number} id
   * @param {number} line
   * @param {Promise<unknown>} loading
   */
  waitForImport(id, line, loading) {
    const name = current?.source.name;
    const relocated = loading.catch((error) => {
      if (typeof error?.stack === "string") error.stack = error.stack.replace(`${name}:1:`, `${name}:${line}:`);
      throw error;
    });
    return hooks.wait(id, line, relocated);
  },

  /** @param {number} id @param {number} line @param {unknown} error */
  noteErrorLine(id, line, error) {
    if (current?.id === id) current.errorLine = { error, line };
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

  /**
   * Notes the promise that a call such as `main()` returned, so that the cell waits for it.
   * @param {number} id
   * @param {number} line
   * @param {unknown} value
   */
  entry(id, line, value) {
    if (current?.id !== id || !isPromise(value)) return;
    const over = hooks.wait(id, line, value);
    // It is awaited once the rest of the cell has run.
    over.catch(() => {});
    current.entries.push(over);
  },

  /** Ends the cell at a top-level `return`. @param {number} id */
  return(id) {
    if (current?.id === id) current.onReturn?.();
    return new Promise(() => {});
  },

  /** constants.js redirects each assignment to a top-level `const` to this object. */
  constants: new Proxy(globalThis, {
    set() {
      throw new TypeError("Assignment to constant variable.");
    },
  }),

  /** Takes a value from the inspector, for `dereference`. @param {unknown} value */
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
 * Runs a script in the inspector's REPL mode, and resolves with what it threw, if anything.
 * @param {string} expression
 * @returns {Promise<import("node:inspector").Runtime.ExceptionDetails | undefined>}
 */
function evaluate(expression) {
  return new Promise((resolve, reject) => {
    const params = { expression, replMode: true, awaitPromise: true };
    session.post("Runtime.evaluate", params, (error, /** @type {any} */ response) => {
      // The inspector would keep the value of the script's last statement alive for ever.
      const objectId = response?.exceptionDetails ? undefined : response?.result?.objectId;
      if (objectId) session.post("Runtime.releaseObject", { objectId });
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
 * Runs a cell, and resolves with the content of its reply.
 * @param {{code: string, silent: boolean, number: number | null, expressions: Record<string, string>,
 *   tools?: import("./tools.js").Definition[], isCheck?: boolean}} request
 */
async function execute({ code, silent, number, expressions, tools, isCheck }) {
  if (typeof code !== "string") throw new TypeError("code must be a string");
  const id = ++lastId;
  const source = { name: number === null ? `cell-unnumbered-${id}` : `cell-${number}`, code };
  current = findChanges = null;

  let rewritten;
  try {
    rewritten = rewrite(code, id);
  } catch (error) {
    if (!Object.hasOwn(Object(error), "loc")) throw error;
    return describeSyntaxError(/** @type {import("./syntax.js").ParseError} */ (error), source);
  }
  makeAssignable(rewritten.declared);
  markDeclared(rewritten.declared);
  findChanges = watchVariables(rewritten.declared);
  forgetChangedModules();
  beginScript(source);
  provideTools(tools);
  /** @type {Cell} */
  const cell = { id, source, silent, expressions, work: new PendingWork(source.name), exitListeners: process.listeners("exit"), entries: [] };
  if (isCheck) cell.check = new Check(rewritten.final, rewritten.source);
  current = cell;

  const failure = await run(cell, rewritten.script);
  // Rejections that the cell left unhandled are reported in this turn.
  await nextTurn();
  if (!failure && !silent) {
    cell.isWaiting = true;
    await cell.work.finish(() => current !== cell || cell.uncaught !== undefined);
  }
  // A cell that was interrupted or has exited is answered by what ended it.
  if (current !== cell) return new Promise(() => {});
  if (cell.uncaught) cell.work.cancel();
  // A listener's job is often to stop what the cell has started.
  const listens = process.listeners("exit").some((each) => ownListeners.has(each));
  if (listens && !cell.work.keepsScriptAlive()) runExitListeners(cell, failure || cell.uncaught ? 1 : Number(process.exitCode ?? 0));
  return finishCell(cell, failure ?? cell.uncaught);
}

/**
 * Fails the running cell with an uncaught error from one of its callbacks, as that would end a
 * script.
 * @param {unknown} error
 * @returns {boolean} False if it may come from an earlier cell's work, which must not fail this one.
 */
function failCell(error) {
  const cell = current;
  if (!cell || cell.uncaught) return false;
  const isOwn = cell.work.hasNoEarlierWork || describeError(error, cell.source).line !== null;
  if (!isOwn) return false;
  cell.uncaught = { error, line: null };
  cell.onUncaught?.();
  return true;
}

/**
 * Notes the `exit` listeners that cells add themselves. A library's listeners run only at
 * `process.exit`.
 */
function watchExitListeners() {
  process.on("newListener", (event, listener) => {
    const caller = event === "exit" && USERS_FRAME.exec(String(new Error().stack));
    if (caller && caller[1] === "cell-") ownListeners.add(listener);
  });
}

/** @param {Cell} cell @param {number} code @param {(listener: Function) => boolean} isDue */
function runExitListeners(cell, code, isDue = (listener) => ownListeners.has(listener)) {
  for (const listener of process.listeners("exit").filter((each) => !cell.exitListeners.includes(each) && isDue(each))) {
    process.off("exit", listener);
    try {
      listener(code);
    } catch (error) {
      cell.uncaught ??= { error, line: null };
    }
  }
}

/** @param {Cell} cell @param {string} script @returns {Promise<Failure | undefined>} */
async function run(cell, script) {
  /** @param {unknown} error @param {number | null} line */
  const failure = (error, line) => ({ error, line: cell.errorLine && Object.is(cell.errorLine.error, error) ? cell.errorLine.line : line });
  /** @type {Promise<undefined>} */
  const returned = new Promise((resolve) => (cell.onReturn = () => resolve(undefined)));
  /** @type {Promise<undefined>} */
  const failed = new Promise((resolve) => (cell.onUncaught = () => resolve(undefined)));
  const thrown = await Promise.race([evaluate(`${script}\n//# sourceURL=${cell.source.name}`), returned, failed]);
  if (thrown) return failure(thrown.exception && dereference(thrown.exception), uncompiledLine(thrown));
  return Promise.race([Promise.all(cell.entries), failed]).then(
    () => undefined,
    (error) => failure(error, null),
  );
}

/**
 * Ends the running cell. Never throws.
 * @param {Cell} cell
 * @param {Failure} [failure]
 * @returns {object} The content of its reply.
 */
function finishCell(cell, failure) {
  const exitCode = process.exitCode === undefined ? undefined : Number(process.exitCode) & 255;
  process.exitCode = undefined;
  const common = { ...abandonCell(), exitCode, warnings: cell.work.warnings() };
  if (exitCode && !failure) {
    // Its stack has a line of the cell if this is within `process.exit`.
    failure = { error: Object.assign(new Error(`exit status ${exitCode}`), { name: "ExitError" }), line: null };
  }
  if (failure) return { ...describeError(failure.error, cell.source, failure.line), ...common };
  try {
    const expressions = Object.entries(cell.expressions).map(([key, text]) => [key, evaluateUserExpression(text)]);
    const data = cell.silent || cell.result === undefined ? null : toBundle(cell.result);
    return { status: "ok", data, expressions: Object.fromEntries(expressions), check: cell.check?.verdict(cell.result), ...common };
  } catch (error) {
    return { ...describeError(error), ...common };
  }
}

/** Ends a cell that is only waiting for pending work. @returns {object | null} Its reply, or null for any other. */
function stopWaiting() {
  return current?.isWaiting ? { ...finishCell(current), onlyWaited: true } : null;
}

/** Ends the cell for `process.exit`. @param {number | string | null} [code] @returns {object | null} The reply, if a cell is running. */
function exitCell(code) {
  process.exitCode = code ?? process.exitCode ?? 0;
  const cell = current;
  if (!cell) return null;
  runExitListeners(cell, Number(process.exitCode), () => true);
  cell.work.cancel();
  return finishCell(cell, cell.uncaught);
}

/**
 * Stops the running cell from getting past its present `await`.
 * @returns The variables that it has changed.
 */
function abandonCell() {
  current = null;
  removeTools();
  return findChanges?.() ?? {};
}

module.exports = { abandonCell, execute, exitCell, failCell, stopWaiting, watchExitListeners };
