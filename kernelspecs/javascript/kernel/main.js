"use strict";
/*
 * A Jupyter kernel for Node.js, on two threads.
 *
 * The main thread runs cells and may be stuck in one at any time. The I/O thread (io.js) owns
 * the sockets, so heartbeats, output and interrupts never wait for a cell. It calls the
 * handlers below one at a time; output travels the other way through shared memory (pipe.js).
 *
 * An interrupt can end main-thread code at any instruction, without running `finally` blocks,
 * and can empty the promise queue. So the state of the protocol lives on the I/O thread.
 */

const { writeSync } = require("node:fs");
const path = require("node:path");
const process = require("node:process");
const { MessageChannel, Worker } = require("node:worker_threads");

const { abandonCell, execute, exitCell, failCell, stopWaiting, watchExitListeners } = require("./cell.js");
const { watchConsoleAssertions } = require("./checks.js");
const { sendOutputBeforeChildren } = require("./children.js");
const { complete, inspectName } = require("./completion.js");
const { dialect } = require("./dialect.js");
const { createDisplay } = require("./display.js");
const { setEnvironment } = require("./environment.js");
const { describeError } = require("./errors.js");
const { defineGlobals } = require("./globals.js");
const { installModuleGlobals } = require("./modules.js");
const { install } = require("./packages.js");
const { watchEventLoop } = require("./pending.js");
const { PipeWriter, createPipe } = require("./pipe.js");
const { createPrompt } = require("./prompt.js");
const { proxyFetch } = require("./proxy.js");
const { installRandom, reseed } = require("./random.js");
const { installScriptGlobals } = require("./script.js");
const { captureStreams } = require("./streams.js");
const { isComplete } = require("./syntax.js");
const { listVariables, markBuiltins } = require("./variables.js");

/** How long an exiting kernel waits for a slow reader to take its last output. */
const EXIT_FLUSH_MS = 10_000;

const handlers = {
  execute,
  complete,
  inspect: inspectName,
  isComplete: (/** @type {{code: string}} */ { code }) => isComplete(code, dialect.compile),
  listVariables,
  reseed,
  setEnvironment,
};

/** @typedef {keyof typeof handlers} Method */
/** @typedef {{type: "call", id: number, method: Method, content: any} | {type: "interrupt", id: number} | {type: "shutdown"}} ToMain */
/** @typedef {{type: "reply", id: number, content: any} | {type: "interrupted", id: number, changes: object} | {type: "unwind", id: number, content: object | null} | {type: "exit"}} FromMain */
/**
 * @typedef {object} Wiring What the two threads share.
 * @property {string} connectionFile
 * @property {import("./dialect.js").Dialect["info"]} language
 * @property {SharedArrayBuffer} pipe
 * @property {import("node:worker_threads").MessagePort} promptPort
 * @property {Int32Array} answerCount Counts the answers put on `promptPort`.
 * @property {Int32Array} flushed Becomes 1 when the process may exit.
 */

const connectionFile = process.argv[2];
if (connectionFile === undefined) {
  writeSync(2, "usage: node main.js CONNECTION_FILE [DIALECT]\n");
  process.exit(2);
}
// Scripts read their own arguments from here.
process.argv.length = 2;

const prompts = new MessageChannel();
/** @type {Wiring} */
const wiring = {
  connectionFile,
  language: dialect.info,
  pipe: createPipe(),
  promptPort: prompts.port2,
  answerCount: new Int32Array(new SharedArrayBuffer(4)),
  flushed: new Int32Array(new SharedArrayBuffer(4)),
};
const output = new PipeWriter(wiring.pipe);
captureStreams(output);
sendOutputBeforeChildren(output);

const io = new Worker(path.join(__dirname, "io.js"), {
  workerData: wiring,
  transferList: [wiring.promptPort],
  // Without a cap, heavy output grows the young generation by tens of megabytes.
  resourceLimits: { maxYoungGenerationSizeMb: 4 },
});

/** @param {FromMain} message */
function postToIo(message) {
  io.postMessage(message);
}

/** @param {Method} method @param {any} content */
async function callHandler(method, content) {
  try {
    return await handlers[method](content);
  } catch (error) {
    return describeError(error);
  }
}

const { exit } = process;
let lastCall = 0;

// `process.exit` ends the cell and not the kernel. It cannot throw, since a `catch` could stop
// that, so it blocks until the I/O thread unwinds the stack.
process.exit = (code) => {
  const content = exitCell(code);
  if (!content) output.writeText("stderr", "process.exit ended a callback of an earlier cell.\n");
  postToIo({ type: "unwind", id: lastCall, content });
  for (;;) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);
};

io.on("message", async (/** @type {ToMain} */ message) => {
  if (message.type === "call") {
    lastCall = message.id;
    postToIo({ type: "reply", id: message.id, content: await callHandler(message.method, message.content) });
  } else if (message.type === "interrupt") {
    const content = stopWaiting();
    if (content) postToIo({ type: "reply", id: message.id, content });
    postToIo({ type: "interrupted", id: message.id, changes: abandonCell() });
  } else {
    exit(0);
  }
});

io.on("error", (error) => {
  writeSync(2, `The kernel's I/O thread failed: ${error.stack}\n`);
  Atomics.store(wiring.flushed, 0, 1);
  exit(1);
});

// An "exit" listener would run before those that cells add, and miss what they print.
const internals = /** @type {{reallyExit(code: number): void}} */ (/** @type {unknown} */ (process));
const { reallyExit } = internals;
internals.reallyExit = (/** @type {number} */ code) => {
  postToIo({ type: "exit" });
  Atomics.wait(wiring.flushed, 0, 0, EXIT_FLUSH_MS);
  reallyExit.call(process, code);
};

/** @param {string} event @param {string} heading */
function reportUncaught(event, heading) {
  process.on(event, (error) => {
    // A script that has a listener of its own goes on, and prints nothing.
    if (process.listenerCount(event) > 1 || failCell(error)) return;
    output.writeText("stderr", `${heading} ${describeError(error).traceback.join("\n")}\n`);
  });
}
reportUncaught("uncaughtException", "Uncaught");
reportUncaught("unhandledRejection", "Unhandled rejection:");

// Interrupts come as messages. SIGINT is ignored, since clients also send it, as before a shutdown.
process.on("SIGINT", () => {});

const prompt = createPrompt(prompts.port1, wiring.answerCount);
defineGlobals({ display: createDisplay(output), prompt, input: prompt, install });
proxyFetch();
installModuleGlobals();
installRandom();
installScriptGlobals();
watchConsoleAssertions();
watchEventLoop(io);
watchExitListeners();
markBuiltins();
