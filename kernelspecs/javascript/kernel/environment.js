"use strict";
// Applies a session's `env` and `secrets` to the kernel's environment.

const process = require("node:process");

/** @param {{set?: Record<string, string>, unset?: string[]}} change */
function setEnvironment({ set = {}, unset = [] }) {
  for (const name of unset) delete process.env[name];
  for (const [name, value] of Object.entries(set)) process.env[name] = value;
  return { status: "ok" };
}

module.exports = { setEnvironment };
