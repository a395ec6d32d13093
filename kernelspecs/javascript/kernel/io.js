"use strict";
// The I/O thread: binds the five sockets and serves them.

const { readFileSync } = require("node:fs");
const process = require("node:process");
const { setImmediate: nextTurn } = require("node:timers/promises");
const { parentPort, workerData } = require("node:worker_threads");
const zmq = require("zeromq");

const { Channel } = require("./channel.js");
const { PipeReader } = require("./pipe.js");
const { Publisher } = require("./publisher.js");
const { Requests } = require("./requests.js");
const { MainThread } = require("./main-thread.js");
const { Wire } = require("./wire.js");

/** How many messages may wait in memory for the subscriber before the cell is made to wait. */
const IOPUB_QUEUE = 64;
/** How long ZeroMQ may take, at exit, to send the messages it still holds. */
const LINGER_MS = 10_000;

/** @type {import("./main.js").Wiring} */
const wiring = workerData;
const connection = JSON.parse(readFileSync(wiring.connectionFile, "utf8"));
const wire = new Wire(connection.key ?? "", connection.signature_scheme ?? "hmac-sha256");

/** @type {zmq.Socket[]} */
const sockets = [];

/** @template {zmq.Socket} S @param {S} socket @param {string} name */
function bind(socket, name) {
  const { transport = "tcp", ip, [`${name}_port`]: port } = connection;
  // The asynchronous `bind` would start libuv's thread pool.
  socket.bindSync(transport === "ipc" ? `ipc://${ip}-${port}` : `tcp://${ip}:${port}`);
  sockets.push(socket);
  return socket;
}

/** @param {string} name */
function router(name) {
  // A router drops what exceeds its high-water mark; 0 means none.
  return new Channel(bind(new zmq.Router({ linger: LINGER_MS, sendHighWaterMark: 0, handover: true }), name), wire);
}

const iopub = new Channel(
  bind(new zmq.Publisher({ linger: LINGER_MS, noDrop: true, sendHighWaterMark: IOPUB_QUEUE }), "iopub"),
  wire,
);
const stdin = router("stdin");
const control = router("control");
const shell = router("shell");
const heartbeat = bind(new zmq.Reply(), "hb");

const publisher = new Publisher(new PipeReader(wiring.pipe), iopub);
const mainThread = new MainThread(/** @type {import("node:worker_threads").MessagePort} */ (parentPort), async () => {
  await publisher.flush();
  // The addon aborts the process if the thread is stopped while a socket is still receiving.
  for (const socket of sockets) socket.close();
  await nextTurn();
  Atomics.store(wiring.flushed, 0, 1);
  Atomics.notify(wiring.flushed, 0);
});
const requests = new Requests({ iopub, publisher, mainThread, language: wiring.language });

async function echoHeartbeats() {
  for await (const frames of heartbeat) await heartbeat.send(frames);
}

/** Sends the prompts of prompt.js on the stdin channel, and passes the answers back. */
async function relayPrompts() {
  /** The id of the unanswered question, or 0. */
  let open = 0;

  /** @param {import("./prompt.js").Answer} answer */
  function respond(answer) {
    open = 0;
    wiring.promptPort.postMessage(answer);
    Atomics.add(wiring.answerCount, 0, 1);
    Atomics.notify(wiring.answerCount, 0);
  }

  wiring.promptPort.on("message", async (/** @type {import("./prompt.js").Question} */ { id, ...content }) => {
    const cell = requests.running;
    if (!cell?.content.allow_stdin) return respond({ id, value: null });
    open = id;
    await publisher.flush();
    await stdin.send("input_request", content, cell);
  });

  for (;;) {
    const { header, content } = await stdin.receive();
    if (open && header.msg_type === "input_reply") respond({ id: open, value: String(content.value ?? "") });
  }
}

// If a task fails, the thread does, and main.js ends the process. At exit they all fail.
process.on("unhandledRejection", (error) => {
  if (!heartbeat.closed) throw error;
});
publisher.run();
requests.serveShell(shell);
requests.serveControl(control);
relayPrompts();
echoHeartbeats();
