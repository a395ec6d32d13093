"use strict";
// A session's own packages. They are kept out of the working directory, whose files are stored.

const { spawn } = require("node:child_process");
const { once } = require("node:events");
const { existsSync, mkdirSync, rmSync } = require("node:fs");
const { Module } = require("node:module");
const path = require("node:path");
const process = require("node:process");

const PACKAGES = "/tmp/.packages/javascript";
const MODULES = path.join(PACKAGES, "node_modules");
const CACHE = path.join(PACKAGES, "cache");

let isOnSearchPath = false;

/** @param {string} specifier @returns {boolean} Whether it names an installed package, or a file in one. */
function isInstalled(specifier) {
  const name = /^(@[^/]+\/)?[^./][^/]*/.exec(specifier);
  return isOnSearchPath && name !== null && existsSync(path.join(MODULES, name[0]));
}

/**
 * Lets every `require` find these packages. With NODE_PATH, a `require` that failed before an
 * install would make Node remember for good that the package has no package.json.
 */
function addToSearchPath() {
  if (isOnSearchPath) return;
  isOnSearchPath = true;
  const loader = /** @type {{_resolveLookupPaths(request: string, parent: unknown): string[] | null}} */ (
    /** @type {unknown} */ (Module)
  );
  const usual = loader._resolveLookupPaths;
  loader._resolveLookupPaths = (request, parent) => {
    const paths = usual(request, parent);
    if (!paths || !isInstalled(request)) return paths;
    // They come after a module's own dependencies and the user's, and before the image's.
    const shared = paths.indexOf("/node_modules");
    return paths.toSpliced(shared < 0 ? paths.length : shared, 0, MODULES);
  };
  process.env.NODE_PATH = [MODULES, process.env.NODE_PATH].filter(Boolean).join(":");
  process.env.PATH = `${MODULES}/.bin:${process.env.PATH}`;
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
  // An uploaded tarball can still be installed, and a name fails at once instead of after retries.
  const offline = !process.env.NPM_CONFIG_REGISTRY && !process.env.https_proxy;
  const options = [`--prefix=${PACKAGES}`, `--cache=${CACHE}`, "--no-audit", "--no-fund", "--fetch-retries=0"];
  mkdirSync(PACKAGES, { recursive: true });
  addToSearchPath();
  const npm = spawn("npm", ["install", ...options, ...(offline ? ["--offline"] : []), "--", ...wanted], {
    stdio: ["ignore", "pipe", "pipe"],
  });
  let errorOutput = "";
  npm.stdout.on("data", (data) => process.stdout.write(data));
  npm.stderr.on("data", (data) => {
    errorOutput = (errorOutput + data).slice(-8000);
    process.stderr.write(data);
  });
  const [code] = await once(npm, "close");
  rmSync(CACHE, { recursive: true, force: true });
  if (code === 0) return;
  if (errorOutput.includes("ENOTCACHED")) throw installError("this sandbox has no package mirror for npm");
  throw installError(/\(kernelgate: (.*?)\)(?: -|$)/m.exec(errorOutput)?.[1] ?? `npm failed with code ${code}`);
}

module.exports = { PACKAGES, install, isInstalled };
