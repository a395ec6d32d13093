"use strict";
// A cell's top-level `const` becomes a `var` (rewrite.js). This keeps assignment to it an error in that cell.

const { HOOKS } = require("./globals.js");
const { childrenOf, namesDeclaredBy, namesIn, withoutExport } = require("./syntax.js");

/** @typedef {import("./syntax.js").Node} Node */
/** @typedef {{start: number, text: string}} Insertion */

const BLOCK = /^(BlockStatement|StaticBlock|SwitchStatement|For(In|Of)?Statement)$/;

/** @param {Node} node @returns {string[]} The names of its `var`s, outside inner functions. */
function hoistedFrom(node) {
  const own = node.type === "VariableDeclaration" && node.kind === "var" ? namesDeclaredBy(node) : [];
  return [...own, ...childrenOf(node).flatMap((child) => ("params" in child ? [] : hoistedFrom(child)))];
}

/** @param {Node} node @returns {string[]} The names that mean something else inside it. */
function boundBy(node) {
  if ("params" in node) return [...[node.id, ...node.params].flatMap(namesIn), ...hoistedFrom(node.body)];
  if (node.type === "CatchClause") return namesIn(node.param);
  return BLOCK.test(node.type) ? childrenOf(node).flatMap(namesDeclaredBy) : [];
}

/** @param {Node} target @param {string[]} constants @returns {Insertion[]} */
function guardTarget(target, constants) {
  switch (target.type) {
    case "Identifier":
      return constants.includes(target.name) ? [{ start: target.start, text: `${HOOKS}.constants.` }] : [];
    case "ObjectPattern":
    case "ArrayPattern":
    case "RestElement":
      return childrenOf(target).flatMap((child) => guardTarget(child, constants));
    case "AssignmentPattern":
      return guardTarget(target.left, constants);
    case "Property": {
      const key = target.shorthand ? `${namesIn(target.key)}: ` : "";
      return guardTarget(target.value, constants).map(({ start, text }) => ({ start, text: key + text }));
    }
    default:
      return [];
  }
}

/** @param {Node} node @param {string[]} outer The constants that are visible around it. @returns {Insertion[]} */
function guardsIn(node, outer) {
  const bound = boundBy(node);
  const constants = outer.filter((name) => !bound.includes(name));
  if (constants.length === 0) return [];
  const assigns = node.type === "AssignmentExpression" || node.type === "ForInStatement" || node.type === "ForOfStatement";
  const target = assigns ? node.left : node.type === "UpdateExpression" && node.argument;
  return [...(target ? guardTarget(target, constants) : []), ...childrenOf(node).flatMap((child) => guardsIn(child, constants))];
}

/** @param {import("acorn").Program} program @returns {Insertion[]} The edits that make each such assignment throw. */
function constantGuards(program) {
  const statements = program.body.map(withoutExport);
  return guardsIn(program, statements.filter((node) => "kind" in node && node.kind === "const").flatMap(namesDeclaredBy));
}

module.exports = { constantGuards };
