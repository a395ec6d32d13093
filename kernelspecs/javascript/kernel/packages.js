"use strict";
// A session's own packages. They are kept out of the working directory, which is the user's.

const { spawn } = require("node:child_process");
const { once } = require("node:events");
const { existsSync, mkdirSync, rmSync } = require("node:fs");
const { Module } = require("node:module");
const path = require("node:path");
const process = require("node:process");

/** The project into which `install` adds packages, where they share their peers. */
const PACKAGES = "/tmp/home/.local/share/javascript";
/** The folders of that project, and of `npm install -g` for the user and for root. */
const INSTALLED = [PACKAGES, "/tmp/home/.local/lib", "/usr/local/lib"].map((root) => `${root}/node_modules`);

/** @param {string} folder @param {string} specifier @returns {boolean} Whether the folder has the package that is named. */
function hasPackage(folder, specifier) {
  const name = /^(@[^/]+\/)?[^./][^/]*/.exec(specifier);
  return name !== null && ["", ".js", ".json", ".node"].some((ending) => existsSync(path.join(folder, name[0] + ending)));
}

/**
 * Returns the file from which to import a specifier. `import` searches only upwards from that file.
 * @param {string} specifier @param {string} filename The file that asks.
 */
function importerOf(specifier, filename) {
  const folder = Module.createRequire(filename).resolve.paths(specifier)?.[0];
  return folder && INSTALLED.includes(folder) ? path.join(folder, "..", path.basename(filename)) : filename;
}

/**
 * Lets every `require` find installed packages. It keeps Node from looking in a folder that lacks
 * the package, since Node would remember for good, even after an install, that it has no package.json.
 */
function searchInstalled() {
  const loader = /** @type {{_resolveLookupPaths(request: string, parent: unknown): string[] | null}} */ (
    /** @type {unknown} */ (Module)
  );
  const usual = loader._resolveLookupPaths;
  loader._resolveLookupPaths = (request, parent) => {
    const paths = usual(request, parent);
    if (!paths || /^[./]/.test(request)) return paths;
    // They come after a module's own dependencies and the user's, and before the image's.
    const shared = paths.indexOf("/node_modules");
    const all = paths.toSpliced(shared < 0 ? paths.length : shared, 0, ...INSTALLED);
    return all.filter((folder) => hasPackage(folder, request));
  };
  process.env.NODE_PATH = [...INSTALLED, process.env.NODE_PATH].filter(Boolean).join(":");
}

/** @param {string} message */
function installError(message) {
  return Object.assign(new Error(message), { name: "InstallError" });
}

/** @param {...(string | string[])} packages The arguments for `npm install`. */
async function install(...packages) {
  const wanted = packages.flat();
  if (!wanted.length || wanted.some((name) => typeof name !== "string")) {
    throw new TypeError('install takes the names of packages, as in: await install("lodash@4")');
  }
  // The cache goes afterwards, since it would count against the session's disk.
  const cache = path.join(PACKAGES, "cache");
  const options = [`--prefix=${PACKAGES}`, `--cache=${cache}`, "--fetch-retries=0"];
  mkdirSync(PACKAGES, { recursive: true });
  const npm = spawn("npm", ["install", ...options, "--", ...wanted], { stdio: ["ignore", "pipe", "pipe"] });
  let errorOutput = "";
  npm.stdout.on("data", (data) => process.stdout.write(data));
  npm.stderr.on("data", (data) => {
    errorOutput = (errorOutput + data).slice(-8000);
    process.stderr.write(data);
  });
  const [code] = await once(npm, "close");
  rmSync(cache, { recursive: true, force: true });
  if (code === 0) return;
  throw installError(/\(kernelgate: (.*?)\)(?: -|$)/m.exec(errorOutput)?.[1] ?? `npm failed with code ${code}`);
}

module.exports = { importerOf, install, searchInstalled };
