"use strict";
/*
 * Turns a cell into a script for V8's REPL mode. No edit adds or removes a line.
 *
 * - Top-level `const`, `let` and `class` become `var`. REPL mode only lets a name be declared
 *   again with the same keyword, and a cell that is revised often changes it.
 * - Imports go through modules.js, as a script from the inspector has no module loader. As in a
 *   module, they come first, and make the code strict.
 * - A top-level `await` goes through a hook that never resumes an interrupted cell.
 * - A top-level `return` ends the cell, and the call of a script's entry point is awaited.
 * - The last expression is handed to a hook, which spares a trip through the inspector.
 */

const { constantGuards } = require("./constants.js");
const { dialect } = require("./dialect.js");
const { HOOKS } = require("./globals.js");
const { renameShadows } = require("./shadows.js");
const { childrenOf, namesIn, parse } = require("./syntax.js");

/** @typedef {import("./syntax.js").Node} Node */

/** Matches the test of `if (require.main === module)` and its relatives. */
const IS_MAIN = /\b(require\.main|module\.parent|import\.meta|process\.argv\[1\])/;

/** @param {Node} node A statement at the top level. @returns {boolean} Whether it only declares or exports, and so may follow `main()`. */
function onlyDeclares(node) {
  if (node.type !== "ExpressionStatement") return /^(Function|Export\w+)Declaration$|^EmptyStatement$/.test(node.type);
  const { expression } = node;
  if (expression.type !== "AssignmentExpression") return false;
  return [...namesUsedIn(expression.left)].includes("exports");
}

/** @param {Node} node @returns {Node[]} The calls that it makes for their effect, outside functions and loops. */
function callsIn(node) {
  if (node.type === "CallExpression") return [node];
  if (node.type === "IfStatement" || node.type === "LogicalExpression") return childrenOf(node).slice(1).flatMap(callsIn);
  return /^(Block|Expression|Try)Statement$|^UnaryExpression$/.test(node.type) ? childrenOf(node).flatMap(callsIn) : [];
}

/** @param {Node} node @param {Set<string>} names @returns {Set<string>} The identifiers in it, except in imports and export lists. */
function namesUsedIn(node, names = new Set()) {
  if (node.type === "Identifier") names.add(node.name);
  if (node.type === "ImportDeclaration" || node.type === "ExportSpecifier") return names;
  for (const child of childrenOf(node)) namesUsedIn(child, names);
  return names;
}

/**
 * Collects the edits for one cell as it walks the syntax tree, and then applies them to the text.
 */
class Rewriter {
  #source;
  #id;
  /** @type {{start: number, end: number, text: string}[]} Edits at the same position are applied in this order. */
  #edits = [];
  /** The statements that take the place of the cell's imports, ahead of its first line's code. */
  #imports = "";
  /** @type {Set<string> | null} The names that are known to be values, if others may be types. */
  #values = null;
  /** @type {Set<Node>} The calls that start the program. */
  #entries = new Set();
  /** @type {Set<string>} The globals that the cell declares. */
  declared = new Set();
  /** @type {Node | undefined} The expression whose value is the cell's result. */
  final;

  /** @param {string} source @param {number} id */
  constructor(source, id) {
    this.#source = source;
    this.#id = id;
  }

  /** @param {import("acorn").Program} program */
  rewrite(program) {
    const isEmpty = (/** @type {Node} */ node) =>
      node.type === "EmptyStatement" || (node.type === "ExportNamedDeclaration" && !node.declaration);
    const last = program.body.findLast((node) => !isEmpty(node));
    if (dialect.hasTypes) this.#values = namesUsedIn(program);
    this.#findEntries(program.body, last);
    for (const node of program.body) {
      if (node === last && node.type === "ExpressionStatement") this.#result(node);
      else this.#statement(node);
    }
    for (const { start, text } of constantGuards(program)) this.#insert(start, text);

    let script = "";
    let at = 0;
    for (const { start, end, text } of this.#edits.sort((a, b) => a.start - b.start)) {
      const lineBreaks = this.#source.slice(start, end).replace(/[^\r\n\u2028\u2029]/g, "");
      script += this.#source.slice(at, start) + text + lineBreaks;
      at = end;
    }
    script += this.#source.slice(at);
    if (!this.#imports) return script;
    const isStrict = !dialect.hasTypes || program.body.some((node) => "directive" in node && node.directive === "use strict");
    return `${isStrict ? '"use strict";' : ""}${this.#imports}${script.replace(/^#!/, "//")}`;
  }

  /** @param {Node[]} statements @param {Node | undefined} last The last statement, which `#result` awaits if it is a call. */
  #findEntries(statements, last) {
    const final = statements.findLast((node) => !onlyDeclares(node));
    for (const node of statements) {
      const inner = node.type === "ExpressionStatement" ? node.expression : node;
      const test = inner.type === "IfStatement" ? inner.test : inner.type === "LogicalExpression" && inner.left;
      const isGuarded = test && IS_MAIN.test(this.#source.slice(test.start, test.end));
      if (isGuarded || (node === final && node !== last && inner.type === "CallExpression")) {
        for (const call of callsIn(node)) this.#entries.add(call);
      }
    }
  }

  /** @param {Node} node A statement at the top level. */
  #statement(node) {
    if (node.type === "ImportDeclaration") {
      this.#import(node);
    } else if (node.type === "ExportNamedDeclaration" || node.type === "ExportDefaultDeclaration") {
      this.#export(node);
    } else if (node.type === "VariableDeclaration" && !node.kind.endsWith("using")) {
      this.#variables(node);
    } else if (node.type === "ClassDeclaration" && node.id) {
      this.declared.add(node.id.name);
      this.#insert(node.start, `var ${node.id.name} = `);
      this.#visit(node, true);
      this.#insert(node.end, ";");
    } else {
      if (node.type === "FunctionDeclaration" && node.id) this.declared.add(node.id.name);
      this.#visit(node, true);
    }
  }

  /** @param {import("acorn").VariableDeclaration} node */
  #variables(node) {
    this.#replace(node.start, node.start + node.kind.length, "var");
    for (const declarator of node.declarations) {
      for (const name of namesIn(declarator.id)) this.declared.add(name);
      this.#visit(declarator, true);
      if (node.kind === "let" && !declarator.init) this.#insert(declarator.end, " = void 0");
    }
    this.#insert(node.end, ";");
  }

  /** @param {import("acorn").ImportDeclaration} node */
  #import(node) {
    /** @param {import("acorn").Identifier | import("acorn").Literal} key */
    const nameOf = (key) => (key.type === "Identifier" ? key.name : String(key.value));
    const attributes = Object.fromEntries(node.attributes.map(({ key, value }) => [nameOf(key), value.value]));
    const locals = node.specifiers.map((specifier) => specifier.local.name);
    const exported = node.specifiers.map((specifier) => {
      if (specifier.type === "ImportNamespaceSpecifier") return null;
      return specifier.type === "ImportSpecifier" ? nameOf(specifier.imported) : "default";
    });
    for (const name of locals) this.declared.add(name);
    const mayBeTypes = exported.filter((_, index) => this.#values && !this.#values.has(locals[index]));
    const load = `${HOOKS}.importNames(...${JSON.stringify([node.source.value, attributes, exported, mayBeTypes])})`;
    this.#imports += `var [${locals}] = await ${this.#hook("waitForImport", node)}${load});`;
    this.#replace(node.start, node.end, ";");
  }

  /**
   * Removes `export` and keeps the declaration, since nothing can import a cell.
   * @param {import("acorn").ExportNamedDeclaration | import("acorn").ExportDefaultDeclaration} node
   */
  #export(node) {
    const { declaration } = node;
    if (!declaration) {
      this.#replace(node.start, node.end, ";");
    } else if (declaration.type === "VariableDeclaration" || ("id" in declaration && declaration.id)) {
      this.#replace(node.start, declaration.start, ";");
      this.#statement(declaration);
    } else {
      const keywords = /^export\s+default/.exec(this.#source.slice(node.start, node.end))?.[0] ?? "";
      this.#replace(node.start, node.start + keywords.length, "module.exports =");
      this.#visit(declaration, true);
      this.#insert(node.end, ";");
    }
  }

  /** @param {import("acorn").ExpressionStatement} node */
  #result(node) {
    this.final = node.expression;
    // Scripts tend to end in `main()`, and the cell should last as long as that call does.
    const isCall = node.expression.type === "CallExpression";
    this.#wrap(node, node.start, isCall ? `await ${this.#hook("callResult", node)}` : this.#hook("result", node));
  }

  /** @param {Node} node @param {boolean} topLevel Whether the node is outside all functions. */
  #visit(node, topLevel) {
    if (this.#entries.has(node)) {
      return this.#wrap(node, node.start, this.#hook("entry", node));
    } else if (topLevel && node.type === "ReturnStatement") {
      this.#replace(node.start, node.start + "return".length, `await ${this.#hook("return", node)}`);
      if (node.argument) this.#visit(node.argument, true);
      const end = this.#source[node.end - 1] === ";" ? node.end - 1 : node.end;
      return this.#insert(end, end === node.end ? ");" : ")");
    } else if (node.type === "ImportExpression") {
      this.#replace(node.start, node.start + "import".length, `${HOOKS}.import`);
    } else if (node.type === "MetaProperty" && node.meta.name === "import") {
      this.#replace(node.start, node.end, `${HOOKS}.importMeta()`);
    } else if (topLevel && node.type === "AwaitExpression") {
      return this.#wrap(node, node.start + "await".length, ` ${this.#hook("wait", node)}`);
    } else if (topLevel && node.type === "ThrowStatement") {
      return this.#wrap(node, node.start + "throw".length, ` ${this.#hook("noteErrorLine", node)}`);
    } else if (topLevel && node.type === "ForOfStatement" && node.await) {
      this.#visit(node.left, true);
      this.#visit(node.right, true);
      this.#insert(node.body.start, `{await ${this.#hook("wait", node)});`);
      this.#visit(node.body, true);
      return this.#insert(node.body.end, "}");
    }
    for (const child of childrenOf(node)) this.#visit(child, topLevel && !("params" in node));
  }

  /** @param {string} name @param {Node} node @returns {string} The start of a hook's call, without its last argument. */
  #hook(name, node) {
    return `${HOOKS}.${name}(${this.#id}, ${node.loc?.start.line}, `;
  }

  /** Makes the rest of a node, from `start`, a hook's last argument. @param {Node} node @param {number} start @param {string} call */
  #wrap(node, start, call) {
    const isStatement = node.type.endsWith("Statement");
    const end = isStatement && this.#source[node.end - 1] === ";" ? node.end - 1 : node.end;
    this.#insert(start, `${call}(`);
    for (const child of childrenOf(node)) this.#visit(child, true);
    this.#insert(end, isStatement && end === node.end ? "));" : "))");
  }

  /** @param {number} at @param {string} text */
  #insert(at, text) {
    this.#replace(at, at, text);
  }

  /** @param {number} start @param {number} end @param {string} text */
  #replace(start, end, text) {
    this.#edits.push({ start, end, text });
  }
}

/**
 * @param {string} code
 * @param {number} id Tells the hooks which cell is calling.
 * @throws {import("./syntax.js").ParseError}
 */
function rewrite(code, id) {
  const { source, program } = renameShadows(parse(dialect.compile(code)));
  const rewriter = new Rewriter(source, id);
  return { script: rewriter.rewrite(program), declared: rewriter.declared, final: rewriter.final, source };
}

module.exports = { rewrite };
