"use strict";
// TypeScript for cells and for the files that they import. Types are removed and not checked.

const { existsSync, readFileSync, statSync } = require("node:fs");
const { Module } = require("node:module");
const path = require("node:path");
const ts = require("typescript");

const { keepLines } = require("./lines.js");

const EXTENSIONS = [".ts", ".cts", ".mts"];

/** @type {ts.CompilerOptions} */
const COMMON = {
  target: ts.ScriptTarget.ES2022,
  // In a script, `await (x)` would be a call.
  moduleDetection: ts.ModuleDetectionKind.Force,
  removeComments: true,
  sourceMap: true,
};
/** A cell keeps even an import that it does not use, since a later cell may. */
const FOR_CELLS = { ...COMMON, module: ts.ModuleKind.Preserve, verbatimModuleSyntax: true };
const FOR_FILES = { ...COMMON, module: ts.ModuleKind.CommonJS, esModuleInterop: true };

/** @param {string} code @param {ts.CompilerOptions} compilerOptions @throws {import("../syntax.js").ParseError} */
function transpile(code, compilerOptions) {
  /** @type {string[]} */
  let enums = [];
  /** @type {ts.TransformerFactory<ts.SourceFile>} */
  const findEnums = () => (file) => {
    const isReal = (/** @type {ts.Declaration} */ node) => !(ts.getCombinedModifierFlags(node) & ts.ModifierFlags.Ambient);
    enums = file.statements.filter(ts.isEnumDeclaration).filter(isReal).map(({ name }) => name.text);
    return file;
  };
  const options = { compilerOptions, reportDiagnostics: true, transformers: { before: [findEnums] } };
  const { outputText, sourceMapText = "", diagnostics: [problem] = [] } = ts.transpileModule(code, options);
  if (problem) {
    const { file, start: pos = 0, messageText } = problem;
    const { line = 0, character = 0 } = file?.getLineAndCharacterOfPosition(pos) ?? {};
    const error = new SyntaxError(ts.flattenDiagnosticMessageText(messageText, "\n"));
    throw Object.assign(error, { pos, loc: { line: line + 1, column: character } });
  }
  return { script: keepLines(code, outputText, JSON.parse(sourceMapText)), enums };
}

/** @param {string} code */
function compile(code) {
  // In a console, `{ a: 1 }` is meant as an object and not as a block.
  if (code.trimStart().startsWith("{") && code.trimEnd().endsWith("}")) {
    try {
      return transpile(`(${code})`, FOR_CELLS).script;
    } catch {
      // It is a block after all.
    }
  }
  const { script, enums } = transpile(code, FOR_CELLS);
  if (enums.length === 0) return script;
  // An enum would otherwise be merged with its namesake from an earlier cell.
  return script.replace(/^(?:(["'])use strict\1;)?/, (directive) => `${directive}var ${enums.map((name) => `${name} = void 0`)};`);
}

/**
 * Returns the TypeScript file that an import names. As in `tsc`, "./a" and "./a.js" both mean a.ts.
 * @param {string} specifier
 * @param {string} from
 */
function findSource(specifier, from) {
  if (!/^\.{0,2}\/|^\.\.?$/.test(specifier)) return undefined;
  const named = path.resolve(path.dirname(from), specifier);
  if (existsSync(named) && statSync(named).isFile()) return EXTENSIONS.includes(path.extname(named)) ? named : undefined;
  const candidates = [named.replace(/\.([cm]?)js$/, ".$1ts"), `${named}.ts`, path.join(named, "index.ts")];
  return candidates.find((file) => EXTENSIONS.includes(path.extname(file)) && existsSync(file));
}

function addRequireHooks() {
  /** @type {any} */
  const loader = Module;
  for (const extension of EXTENSIONS) {
    loader._extensions[extension] = (/** @type {any} */ module, /** @type {string} */ filename) => {
      let script;
      try {
        ({ script } = transpile(readFileSync(filename, "utf8"), FOR_FILES));
      } catch (error) {
        const { message, loc } = /** @type {import("../syntax.js").ParseError} */ (error);
        throw loc ? new SyntaxError(`${message} (${filename}:${loc.line})`) : error;
      }
      module._compile(script, filename, "commonjs");
    };
  }
  const resolve = loader._resolveFilename;
  loader._resolveFilename = (/** @type {string} */ request, /** @type {any} */ parent, /** @type {unknown[]} */ ...rest) => {
    const isOwn = parent?.filename && !parent.filename.includes("/node_modules/");
    return resolve.call(loader, (isOwn && findSource(request, parent.filename)) || request, parent, ...rest);
  };
}

addRequireHooks();
// The compiler builds its tables at first use, and an interrupt must not leave them half made.
compile("enum E { a }; class C { constructor(private a: E) {} }");

/** @type {import("../dialect.js").Dialect} */
module.exports = {
  info: { name: "typescript", version: ts.version, mimetype: "text/typescript", file_extension: ".ts" },
  compile,
  hasTypes: true,
  helpers: /^__(addDisposableResource|classPrivateField(Get|In|Set)|disposeResources|esDecorate|propKey|runInitializers|setFunctionName)$/,
  findSource,
};
