// Prepares Node.js for a one-shot run. It is loaded before the program.
"use strict";

const { createRequire } = require("node:module");
const process = require("node:process");

// Node queues what a full pipe does not take, and loses the queue at an exit or a time-out.
for (const stream of [process.stdout, process.stderr]) {
  stream._handle?.setBlocking?.(true);
}

// Top-level await makes Node read the file as a module, which has no `require` of its own.
globalThis.require = createRequire(process.argv[1] ?? `${process.cwd()}/`);
