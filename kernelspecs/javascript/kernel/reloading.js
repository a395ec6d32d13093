"use strict";
// Makes a cell see the edits to the user's modules, as a new script would. Node caches them for
// ever.

const { readFileSync, statSync } = require("node:fs");
const { Module, register } = require("node:module");
const path = require("node:path");
const { pathToFileURL } = require("node:url");

const MAX_WATCHED = 1000;
const RELATIVE_IMPORT = /\b(?:from|import)\s*\(?\s*["'](\.{0,2}\/[^"'?#]+)["']/g;

/** @type {Map<string, string>} The user's files that have been loaded, each with its stamp at that time. */
const loaded = new Map();
let generation = 0;
let hasHook = false;

/** @param {string} file */
function stampOf(file) {
  try {
    const { mtimeMs, size } = statSync(file);
    return `${mtimeMs} ${size}`;
  } catch {
    return "";
  }
}

/** @param {string} file @returns {boolean} Whether it is watched. */
function watch(file) {
  const isOwn = !file.includes("/node_modules/") && !/^\/(opt|srv|usr)\/|\.node$/.test(file);
  if (isOwn && !loaded.has(file) && loaded.size < MAX_WATCHED) loaded.set(file, stampOf(file));
  return loaded.has(file);
}

function watchRequire() {
  /** @type {any} */
  const { prototype } = Module;
  const { load } = prototype;
  prototype.load = function (/** @type {string} */ file) {
    watch(file);
    return load.call(this, file);
  };
}

/**
 * Clears the cache of all watched files if any has changed, since the others may hold what it
 * exported.
 */
function forgetChangedModules() {
  if ([...loaded].every(([file, stamp]) => stampOf(file) === stamp)) return;
  for (const file of loaded.keys()) delete require.cache[file];
  loaded.clear();
  generation += 1;
}

/**
 * Watches the files that a module imports. Node does not tell which they are, so its text is
 * searched.
 * @param {string} file
 * @returns {boolean} Whether there are any.
 */
function watchImportsOf(file) {
  let text = "";
  try {
    text = readFileSync(file, "utf8");
  } catch {
    // The import itself reports that.
  }
  const files = [...text.matchAll(RELATIVE_IMPORT)].map(([, name]) => path.resolve(path.dirname(file), name));
  for (const each of files) if (!loaded.has(each) && watch(each)) watchImportsOf(each);
  return files.length > 0;
}

/**
 * Returns the query to add to a file's URL. `import` has no cache to clear, but takes a new query
 * for a new module.
 * @param {string} file
 * @returns {string}
 */
function queryFor(file) {
  if (!watch(file)) return "";
  // The hook costs a thread, so it waits until it is needed.
  if (watchImportsOf(file) && generation > 0 && !hasHook) {
    register(pathToFileURL(path.join(__dirname, "reloading-hook.mjs")));
    hasHook = true;
  }
  return generation > 0 ? `?v=${generation}` : "";
}

module.exports = { forgetChangedModules, queryFor, watchRequire };
