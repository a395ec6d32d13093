"use strict";
// Gives a cell what a script has: a stdin that it can read to the end, and a file that it can fork.

const childProcess = require("node:child_process");
const { mkdirSync, writeFileSync } = require("node:fs");
const { syncBuiltinESMExports } = require("node:module");
const process = require("node:process");
const { Readable } = require("node:stream");
const { pathToFileURL } = require("node:url");
const threads = require("node:worker_threads");

const { dialect } = require("./dialect.js");
const { cellFile } = require("./modules.js");

/**
 * Where cells are written as files. The working directory would not do, since its files are stored.
 */
const COPIES = "/dev/shm/.cells";

let cell = { name: "", code: "" };
/** @type {Readable | null} */
let stdin = null;

/** @param {import("./errors.js").Source} source */
function beginScript(source) {
  cell = source;
  stdin = null;
  process.argv[1] = cellFile();
  process.exitCode = undefined;
}

/** @template T @param {T} file @returns {T | string} A file with the cell's code if this names the cell, or else `file`. */
function realFile(file) {
  const own = cellFile();
  if (file !== own && String(file) !== pathToFileURL(own).href) return file;
  const copy = `${COPIES}/${cell.name}`;
  mkdirSync(COPIES, { recursive: true });
  writeFileSync(copy, dialect.compile(cell.code));
  return copy;
}

function installScriptGlobals() {
  Object.defineProperty(process, "stdin", {
    get: () => (stdin ??= Object.assign(Readable.from([], { objectMode: false }), { fd: 0 })),
    configurable: true,
    enumerable: true,
  });
  const { fork } = childProcess;
  Object.assign(childProcess, { fork: (/** @type {string} */ file, /** @type {any[]} */ ...rest) => fork(realFile(file), ...rest) });
  Object.assign(threads, {
    Worker: class Worker extends threads.Worker {
      /** @param {string | URL} file @param {threads.WorkerOptions} [options] */
      constructor(file, options) {
        super(realFile(file), options);
      }
    },
  });
  syncBuiltinESMExports();
}

module.exports = { beginScript, installScriptGlobals };
