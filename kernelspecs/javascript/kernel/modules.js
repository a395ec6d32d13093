"use strict";
// Provides `require` and `import` to cells, as if each were a file in the current working
// directory.

const { Module, createRequire, isBuiltin } = require("node:module");
const path = require("node:path");
const process = require("node:process");
const { URL, pathToFileURL } = require("node:url");
const vm = require("node:vm");

const { dialect } = require("./dialect.js");
const { defineGlobals } = require("./globals.js");
const { importerOf, searchInstalled } = require("./packages.js");
const { queryFor, watchRequire } = require("./reloading.js");

const CELL_FILE = "__cell__.js";

/** @type {Map<string, (specifier: string, options?: object) => Promise<any>>} An `import` function for each importing file. */
const importers = new Map();

function cellFile() {
  return path.join(process.cwd(), CELL_FILE);
}

/** @param {string} filename */
function importerFor(filename) {
  const load =
    importers.get(filename) ??
    vm.runInThisContext("(specifier, options) => import(specifier, options)", {
      filename,
      importModuleDynamically: vm.constants.USE_MAIN_CONTEXT_DEFAULT_LOADER,
    });
  importers.set(filename, load);
  return load;
}

/** @param {string} specifier @param {object} [options] */
async function importModule(specifier, options) {
  const filename = cellFile();
  const source = dialect.findSource?.(String(specifier), filename);
  if (source) {
    const exported = createRequire(filename)(source);
    return exported?.__esModule ? exported : { ...exported, default: exported };
  }
  const load = importerFor(importerOf(String(specifier), filename));
  const isFile = /^\.{0,2}\/[^?#]*$/.test(specifier);
  try {
    return await load(isFile ? specifier + queryFor(path.resolve(specifier)) : specifier, options);
  } catch (error) {
    if (/** @type {NodeJS.ErrnoException} */ (error)?.code !== "ERR_MODULE_NOT_FOUND") throw error;
    // The image's packages are on NODE_PATH, which only `require` searches.
    let file;
    try {
      file = createRequire(filename).resolve(specifier);
    } catch {
      throw error;
    }
    return load(pathToFileURL(file).href + queryFor(file), options);
  }
}

/**
 * Imports a module, and returns the values that an `import` statement binds.
 * @param {string} specifier
 * @param {Record<string, string>} attributes
 * @param {(string | null)[]} names Null stands for the namespace.
 * @param {(string | null)[]} mayBeTypes The names that may be types, and so need not exist.
 */
async function importNames(specifier, attributes, names, mayBeTypes) {
  const namespace = await importModule(specifier, { with: attributes });
  const missing = names.find((name) => name !== null && !(name in namespace) && !mayBeTypes.includes(name));
  if (missing) throw new SyntaxError(`The requested module '${specifier}' does not provide an export named '${missing}'`);
  return names.map((name) => (name === null ? namespace : namespace[name]));
}

function importMeta() {
  const filename = cellFile();
  const url = pathToFileURL(filename).href;
  /** @param {string} specifier */
  const resolve = (specifier) => {
    if (/^(\.{0,2}\/|\w+:)/.test(specifier)) return new URL(specifier, url).href;
    return isBuiltin(specifier) ? `node:${specifier}` : pathToFileURL(createRequire(filename).resolve(specifier)).href;
  };
  return { url, filename, dirname: path.dirname(filename), main: true, resolve };
}

function installModuleGlobals() {
  searchInstalled();
  watchRequire();
  const main = new Module(".");
  defineGlobals({ module: main, exports: main.exports });
  // These are getters, so that they follow `process.chdir`.
  const getters = {
    // Scripts guard their entry point with `require.main === module`.
    require: () => Object.assign(createRequire(cellFile()), { main }),
    __filename: cellFile,
    __dirname: () => process.cwd(),
  };
  for (const [name, get] of Object.entries(getters)) {
    const set = (/** @type {unknown} */ value) => defineGlobals({ [name]: value });
    Object.defineProperty(globalThis, name, { get, set, configurable: true });
  }
}

module.exports = { cellFile, importMeta, importModule, importNames, installModuleGlobals };
