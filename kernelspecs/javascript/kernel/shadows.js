"use strict";
/*
 * In a script, `const URL = "..."` or `class Map {}` hides the built-in from that file alone. A cell's
 * variables are globals, so it would replace it for every library, and for the kernel. Such a
 * variable is therefore renamed, with `SUFFIX`, in that cell and all later ones.
 */

const { HOOKS, defineGlobals } = require("./globals.js");
const { childrenOf, namesDeclaredBy, parse, withoutExport } = require("./syntax.js");

/** @typedef {import("./syntax.js").Node} Node */

const SUFFIX = "$own";
const STANDARD = new Set(Object.getOwnPropertyNames(globalThis));

/** @type {Set<string>} */
const shadowed = new Set();

/** @param {string} name @returns {string} The global that holds the variable of that name. */
function globalName(name) {
  return shadowed.has(name) ? name + SUFFIX : name;
}

/** @param {string} text @returns {string} The text with the names as the user wrote them. */
function asWritten(text) {
  if (!text.includes(SUFFIX)) return text;
  return [...shadowed].reduce((result, name) => result.replaceAll(name + SUFFIX, name), text);
}

/** @param {{name?: unknown}} value A function or a class. */
function restoreName(value) {
  if (typeof value?.name === "string") Reflect.defineProperty(value, "name", { value: asWritten(value.name) });
}

/** @param {Node} node @param {Map<number, string>} insertions What to insert, by position. */
function findUses(node, insertions) {
  const isShadow = (/** @type {Node} */ name) => name.type === "Identifier" && shadowed.has(name.name);
  if (isShadow(node)) insertions.set(node.end, SUFFIX);
  /** @type {any} */
  const { computed, key, property, imported } = node;
  // These name a property or an export. In shorthand, the same text is also the variable.
  const fixed = computed ? null : (key ?? property ?? imported);
  const children = childrenOf(node);
  if (fixed) children.splice(children.indexOf(fixed), 1);
  for (const child of children) findUses(child, insertions);
  if (fixed && isShadow(fixed) && insertions.has(fixed.end)) {
    insertions.set(fixed.end, `${imported ? " as" : ":"} ${fixed.name}${SUFFIX}`);
  }
}

/** @param {ReturnType<typeof parse>} cell @returns {ReturnType<typeof parse>} The cell with such names replaced. Its lines keep their numbers. */
function renameShadows(cell) {
  const statements = cell.program.body.map(withoutExport);
  for (const name of statements.flatMap(namesDeclaredBy)) {
    if (!STANDARD.has(name) || shadowed.has(name)) continue;
    shadowed.add(name);
    // The cell may fail before it gives the variable a value.
    defineGlobals({ [name + SUFFIX]: Reflect.get(globalThis, name) });
  }
  if (![...shadowed].some((name) => cell.source.includes(name))) return cell;

  /** @type {Map<number, string>} */
  const insertions = new Map();
  findUses(cell.program, insertions);
  for (const node of statements.filter(({ type }) => type === "FunctionDeclaration" || type === "ClassDeclaration")) {
    const [name] = namesDeclaredBy(node);
    if (shadowed.has(name)) insertions.set(node.end, `;${HOOKS}.restoreName(${name}${SUFFIX});`);
  }
  let [source, at] = ["", 0];
  for (const [position, text] of [...insertions].sort(([a], [b]) => a - b)) {
    source += cell.source.slice(at, position) + text;
    at = position;
  }
  return parse(source + cell.source.slice(at));
}

module.exports = { asWritten, globalName, renameShadows, restoreName };
