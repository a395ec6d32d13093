"use strict";
// Chooses the language of cells: JavaScript, unless the command line names a module that compiles
// to it.

const process = require("node:process");

/**
 * @typedef {object} Dialect
 * @property {{name: string, version: string, mimetype: string, file_extension: string}} info
 * @property {(code: string) => string} compile Keeps every line's number. Throws a `ParseError` (syntax.js).
 * @property {boolean} hasTypes Whether an import may name what exists only for a compiler.
 * @property {RegExp} [helpers] Matches the globals that compiled code declares for itself.
 * @property {(specifier: string, from: string) => string | undefined} [findSource]
 *   Returns the file that an import names, if only `require` can compile that file.
 */

/** @type {Dialect} */
const JAVASCRIPT = {
  info: { name: "javascript", version: process.versions.node, mimetype: "text/javascript", file_extension: ".js" },
  compile: (code) => code,
  hasTypes: false,
};

/** @type {Dialect} */
const dialect = process.argv[3] ? require(process.argv[3]) : JAVASCRIPT;

module.exports = { dialect };
