"use strict";
// Sends the buffered output before a child process starts. The child writes straight to the
// kernel's descriptors, and would otherwise overtake the text in the output pipe.

const childProcess = require("node:child_process");

/** @param {import("./pipe.js").PipeWriter} output */
function sendOutputBeforeChildren(output) {
  /** @param {any} owner @param {string} name */
  function wrap(owner, name) {
    owner[name] = new Proxy(owner[name], {
      apply(start, self, args) {
        // Without `stdio`, the child gets pipes of its own.
        if (args.some((each) => each?.stdio)) output.waitUntilSent();
        return Reflect.apply(start, self, args);
      },
    });
  }
  for (const name of ["execSync", "execFileSync", "spawnSync"]) wrap(childProcess, name);
  wrap(childProcess.ChildProcess.prototype, "spawn");
}

module.exports = { sendOutputBeforeChildren };
