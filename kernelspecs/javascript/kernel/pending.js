"use strict";
/*
 * What a cell has started and not awaited. A script lasts until that is over. A cell cannot, since
 * it may be starting a server for later cells, so it waits a few seconds and then names what is left.
 *
 * Work is counted by kind, and what exceeds the counts from before the cell is the cell's. Tracing
 * each piece to its origin would take async hooks, which slow every promise.
 */

const { performance } = require("node:perf_hooks");
const process = require("node:process");
const timers = require("node:timers");

const { defineGlobals } = require("./globals.js");

const PATIENCE_MS = 5000;
const POLL_MS = 10;
const MAX_NOTED_TIMERS = 1000;

const TIMER = "a timer";
const OTHER = "input or output";
/** @type {Record<string, string | null>} By Node's names. Nobody means to wait for a server to close. */
const KINDS = {
  Timeout: TIMER,
  Immediate: TIMER,
  ProcessWrap: "a child process",
  MessagePort: "a worker",
  TCPSocketWrap: "a connection",
  TCPServerWrap: null,
};

/** @type {{ref(): void, unref(): void}} What keeps the event loop alive between cells. */
let keeper;
let onDrained = () => {};
/** @type {Map<NodeJS.Timeout, number>} The timers that were set since the cell began, and when each is due. */
let noted = new Map();

/** @param {any} timer */
const isSet = (timer) => !timer._destroyed;

/** @param {(...args: any[]) => NodeJS.Timeout} set */
function noting(set) {
  const { [set.name]: wrapper } = {
    [set.name]: (/** @type {any[]} */ ...args) => {
      /** @type {any} */
      const timer = set(...args);
      if (noted.size >= MAX_NOTED_TIMERS) forgetSome();
      noted.set(timer, performance.now() + timer._idleTimeout);
      return timer;
    },
  };
  // `util.promisify` looks for a symbol on it.
  return Object.defineProperties(wrapper, Object.getOwnPropertyDescriptors(set));
}

function forgetSome() {
  noted = new Map([...noted].filter(([timer]) => isSet(timer)).slice(0, MAX_NOTED_TIMERS / 2));
}

/** @param {typeof keeper} worker */
function watchEventLoop(worker) {
  keeper = worker;
  defineGlobals({ setTimeout: noting(timers.setTimeout), setInterval: noting(timers.setInterval) });
  // Listeners never hear of it: to a library, it means that nothing will run again.
  const { emit } = process;
  process.emit = /** @type {any} */ (
    (/** @type {string} */ event, /** @type {unknown[]} */ ...args) => {
      if (event !== "beforeExit") return Reflect.apply(emit, process, [event, ...args]);
      keeper.ref();
      onDrained();
      return false;
    }
  );
}

/** @returns {Map<string | null, number>} How much there is of each kind. */
function count() {
  const counts = new Map();
  const add = (/** @type {string | null} */ kind, /** @type {number} */ n) => counts.set(kind, (counts.get(kind) ?? 0) + n);
  keeper.unref();
  for (const name of process.getActiveResourcesInfo()) add(name in KINDS ? KINDS[name] : OTHER, 1);
  keeper.ref();
  if (counts.has(KINDS.TCPSocketWrap)) {
    // A server's connections stay open for its clients' next requests.
    const handles = /** @type {any} */ (process)._getActiveHandles();
    add(KINDS.TCPSocketWrap, -handles.filter((/** @type {any} */ handle) => handle.server && handle.remotePort).length);
  }
  return counts;
}

/**
 * Some work, such as that of zlib and crypto, is in no count, and shows only by keeping the loop alive.
 * @returns {Promise<boolean>} Whether the loop ran out of work within a moment.
 */
function drains() {
  return new Promise((resolve) => {
    const end = (/** @type {boolean} */ drained) => {
      timers.clearTimeout(poll);
      keeper.ref();
      resolve(drained);
    };
    const poll = timers.setTimeout(end, POLL_MS, false).unref();
    onDrained = () => end(true);
    keeper.unref();
  });
}

/** The work of one cell. Make it just before the cell runs. */
class Work {
  #before = count();
  /** @type {(string | null)[] | null} The kinds that were pending when it last looked, if any work was. */
  #left = null;

  constructor() {
    noted = new Map();
  }

  /** @param {() => boolean} giveUp */
  async finish(giveUp) {
    const deadline = performance.now() + PATIENCE_MS;
    for (;;) {
      const counts = count();
      const excess = (/** @type {string} */ kind) => (counts.get(kind) ?? 0) - (this.#before.get(kind) ?? 0);
      const left = [...counts.keys()].filter((kind) => kind !== null && excess(kind) > 0);
      // The loop will not run out while earlier cells keep it busy.
      if (left.length === 0 && counts.size > 0) break;
      this.#left = left.filter((kind) => kind !== OTHER);
      const distant = [...noted].filter(([timer, due]) => due > deadline && isSet(timer) && timer.hasRef());
      const isHopeless = left.length === 1 && left[0] === TIMER && distant.length >= excess(TIMER);
      if (isHopeless || performance.now() >= deadline || giveUp()) return;
      if (await drains()) break;
    }
    this.#left = null;
  }

  /** @returns {string[]} */
  warnings() {
    if (!this.#left) return [];
    return [
      `The cell has ended, but work that it started is pending: ${this.#left.join(", ") || OTHER}. ` +
        "What that prints will appear in a later cell. To wait for it, use top-level await.",
    ];
  }

  /** As far as an exit can without ending the process. */
  cancel() {
    this.#left = null;
    for (const timer of noted.keys()) timers.clearTimeout(timer);
  }
}

module.exports = { Work, watchEventLoop };
