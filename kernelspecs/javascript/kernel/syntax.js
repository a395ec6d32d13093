"use strict";
// Parses cells.

const acorn = require("acorn");

/** @typedef {acorn.AnyNode} Node */
/** @typedef {SyntaxError & {pos: number, loc: acorn.Position}} ParseError */

/** @type {acorn.Options} A cell is a script that may also use module syntax. */
const OPTIONS = {
  ecmaVersion: "latest",
  allowAwaitOutsideFunction: true,
  allowImportExportEverywhere: true,
  allowReturnOutsideFunction: true,
  locations: true,
};

/**
 * @param {string} code
 * @returns {{source: string, program: acorn.Program}} `source` is the text that was parsed.
 * @throws {ParseError}
 */
function parse(code) {
  // In a console, `{ a: 1 }` is meant as an object and not as a block.
  if (code.trimStart().startsWith("{") && code.trimEnd().endsWith("}")) {
    try {
      return { source: `(${code})`, program: acorn.parse(`(${code})`, OPTIONS) };
    } catch {
      // It is a block after all.
    }
  }
  return { source: code, program: acorn.parse(code, OPTIONS) };
}

/** @param {Node} node @returns {Node[]} */
function childrenOf(node) {
  return Object.values(node)
    .flat()
    .filter((value) => typeof value?.type === "string");
}

/** @param {Node | null | undefined} pattern @returns {string[]} The names that a pattern binds. */
function namesIn(pattern) {
  switch (pattern?.type) {
    case "Identifier":
      return [pattern.name];
    case "ObjectPattern":
    case "ArrayPattern":
    case "RestElement":
      return childrenOf(pattern).flatMap(namesIn);
    case "Property":
      return namesIn(pattern.value);
    case "AssignmentPattern":
      return namesIn(pattern.left);
    default:
      return [];
  }
}

/** @param {Node} node @returns {Node} */
function withoutExport(node) {
  return ("declaration" in node && node.declaration) || node;
}

/** @param {Node} node A statement. @returns {string[]} The names that it declares in its block. */
function namesDeclaredBy(node) {
  if (node.type === "VariableDeclaration") return node.declarations.flatMap(({ id }) => namesIn(id));
  if (node.type === "SwitchCase") return node.consequent.flatMap(namesDeclaredBy);
  if (node.type === "ImportDeclaration") return node.specifiers.map(({ local }) => local.name);
  return node.type === "FunctionDeclaration" || node.type === "ClassDeclaration" ? namesIn(node.id) : [];
}

/** @param {string} code @param {(code: string) => string} compile */
function isComplete(code, compile) {
  try {
    parse(compile(code));
    return { status: "complete" };
  } catch (error) {
    const { pos, message } = /** @type {ParseError} */ (error);
    const unfinished = pos >= code.trimEnd().length || /^Unterminated (template|comment)|^'\*\/' expected/.test(message);
    return unfinished ? { status: "incomplete", indent: "" } : { status: "invalid" };
  }
}

module.exports = { OPTIONS, childrenOf, isComplete, namesDeclaredBy, namesIn, parse, withoutExport };
