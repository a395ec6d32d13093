"use strict";
/*
 * Waits for the work that a cell has started and not awaited. A script lasts until such work is over.
 * A cell may be starting a server for later cells, so it waits a few seconds and then names what is left.
 *
 * Work is counted by kind, and what exceeds the counts from before the cell is the cell's. Tracing
 * each piece to its origin would take async hooks, which slow every promise.
 */

const { performance } = require("node:perf_hooks");
const process = require("node:process");
const timers = require("node:timers");

const { defineGlobals } = require("./globals.js");

const MAX_WAIT_MS = 5000;
const POLL_MS = 10;
const MAX_RECORDED_TIMERS = 1000;

const TIMER = "a timer";
const OTHER = "input or output";
/** @type {Record<string, string | null>} Our name for each of Node's kinds of resource. Null is not waited for. */
const KINDS = {
  Timeout: TIMER,
  Immediate: TIMER,
  ProcessWrap: "a child process",
  MessagePort: "a worker",
  TCPSocketWrap: "a connection",
  TCPServerWrap: null,
};

/** @type {{ref(): void, unref(): void}} The I/O thread's worker, which keeps the event loop alive between cells. */
let keepAlive;
let onDrained = () => {};
/** @type {Map<NodeJS.Timeout, number>} The timers that were set since the cell began, and when each is due. */
let cellTimers = new Map();
/** @type {NodeJS.Timeout[]} The timers of earlier cells that were still set when this one began. */
let earlierTimers = [];
/** @type {string | null} The cell's name in stacks, while there are earlier timers to tell its own from. */
let frame = null;
/** @type {WeakSet<NodeJS.Timeout>} The timers that were set with that frame in the stack. */
let own = new WeakSet();

/** @param {any} timer */
const isSet = (timer) => !timer._destroyed;

/** Wraps `setTimeout` or `setInterval` so that it records its timers. @param {(...args: any[]) => NodeJS.Timeout} set */
function recordingTimers(set) {
  const { [set.name]: wrapper } = {
    [set.name]: (/** @type {any[]} */ ...args) => {
      /** @type {any} */
      const timer = set(...args);
      if (cellTimers.size >= MAX_RECORDED_TIMERS) pruneTimers();
      cellTimers.set(timer, performance.now() + timer._idleTimeout);
      if (frame && new Error().stack?.includes(frame)) own.add(timer);
      return timer;
    },
  };
  // The properties are copied, since `util.promisify` looks for a symbol among them.
  return Object.defineProperties(wrapper, Object.getOwnPropertyDescriptors(set));
}

function pruneTimers() {
  cellTimers = new Map([...cellTimers].filter(([timer]) => isSet(timer)).slice(0, MAX_RECORDED_TIMERS / 2));
}

/** @param {typeof keepAlive} worker */
function watchEventLoop(worker) {
  keepAlive = worker;
  defineGlobals({ setTimeout: recordingTimers(timers.setTimeout), setInterval: recordingTimers(timers.setInterval) });
  // `beforeExit` shows that the loop has run out of work. Listeners never get it, since a library
  // would take it to mean that nothing will run again.
  const { emit } = process;
  process.emit = /** @type {any} */ (
    (/** @type {string} */ event, /** @type {unknown[]} */ ...args) => {
      if (event !== "beforeExit") return Reflect.apply(emit, process, [event, ...args]);
      keepAlive.ref();
      onDrained();
      return false;
    }
  );
}

/** @returns {Map<string | null, number>} How much there is of each kind. */
function count() {
  const counts = new Map();
  const add = (/** @type {string | null} */ kind, /** @type {number} */ n) => counts.set(kind, (counts.get(kind) ?? 0) + n);
  keepAlive.unref();
  for (const name of process.getActiveResourcesInfo()) add(name in KINDS ? KINDS[name] : OTHER, 1);
  keepAlive.ref();
  if (counts.has(KINDS.TCPSocketWrap)) {
    // A server's connections stay open for its clients' next requests.
    const handles = /** @type {any} */ (process)._getActiveHandles();
    add(KINDS.TCPSocketWrap, -handles.filter((/** @type {any} */ handle) => handle.server && handle.remotePort).length);
  }
  return counts;
}

/**
 * Lets the event loop run out of work. Some work, such as that of zlib and crypto, is in no count,
 * and shows only by keeping the loop alive.
 * @returns {Promise<boolean>} Whether the loop ran out of work within a moment.
 */
function drains() {
  return new Promise((resolve) => {
    const end = (/** @type {boolean} */ drained) => {
      timers.clearTimeout(poll);
      keepAlive.ref();
      resolve(drained);
    };
    const poll = timers.setTimeout(end, POLL_MS, false).unref();
    onDrained = () => end(true);
    keepAlive.unref();
  });
}

/**
 * Does the same while servers and earlier cells keep the loop busy, by unreferencing their handles
 * meanwhile.
 * @returns {Promise<boolean>} Whether no work is left that is in no count, as far as can be told.
 */
async function drainsIgnoringOthers() {
  const handles = /** @type {any} */ (process)._getActiveHandles();
  const aside = [...handles, ...earlierTimers, ...cellTimers.keys()].filter((each) => each.unref && each.hasRef?.() !== false);
  for (const each of aside) each.unref();
  try {
    return count().size > 0 || (await drains());
  } finally {
    for (const each of aside) each.ref();
  }
}

/** The pending work of one cell. Create it just before the cell runs. */
class PendingWork {
  #before = count();
  /** Whether no earlier cell had left any work. */
  hasNoEarlierWork = this.#before.size === 0;
  /** @type {(string | null)[] | null} The kinds that were pending when it last looked, if any work was. */
  #left = null;

  /** @param {string} name The cell's name in stacks. */
  constructor(name) {
    earlierTimers = [...earlierTimers, ...cellTimers.keys()].filter(isSet).slice(-MAX_RECORDED_TIMERS);
    [cellTimers, own, frame] = [new Map(), new WeakSet(), this.#before.has(TIMER) ? `${name}:` : null];
  }

  /** @returns {Map<string | null, number>} How much of each kind is the cell's. */
  #excess() {
    const excess = new Map([...count()].map(([kind, n]) => [kind, n - (this.#before.get(kind) ?? 0)]));
    // An earlier timer that has fired would otherwise hide one of the cell's.
    const ownTimers = [...cellTimers.keys()].filter((timer) => own.has(timer) && isSet(timer) && timer.hasRef());
    if (ownTimers.length > (excess.get(TIMER) ?? 0)) excess.set(TIMER, ownTimers.length);
    return excess;
  }

  /** Waits until the cell's work is over, or for a few seconds. @param {() => boolean} giveUp */
  async finish(giveUp) {
    const deadline = performance.now() + MAX_WAIT_MS;
    for (;;) {
      const excess = this.#excess();
      const left = [...excess].filter(([kind, n]) => kind !== null && n > 0).map(([kind]) => kind);
      this.#left = left.filter((kind) => kind !== OTHER);
      const distant = [...cellTimers].filter(([timer, due]) => due > deadline && isSet(timer) && timer.hasRef());
      const onlyDistantTimers = left.length === 1 && left[0] === TIMER && distant.length >= Number(excess.get(TIMER));
      if (onlyDistantTimers || performance.now() >= deadline || giveUp()) return;
      if (await (left.length === 0 && excess.size > 0 ? drainsIgnoringOthers() : drains())) break;
    }
    this.#left = null;
  }

  /**
   * Returns whether anything that the cell started, even a server, would keep a script from ending.
   */
  keepsScriptAlive() {
    return this.#left !== null || [...this.#excess().values()].some((n) => n > 0);
  }

  /** @returns {string[]} */
  warnings() {
    if (!this.#left) return [];
    return [
      `The cell has ended, but work that it started is pending: ${this.#left.join(", ") || OTHER}. ` +
        "What that prints will appear in a later cell. To wait for it, use top-level await.",
    ];
  }

  /**
   * Cancels the cell's timers, which is as near to an exit as is possible without ending the
   * process.
   */
  cancel() {
    this.#left = null;
    for (const timer of cellTimers.keys()) timers.clearTimeout(timer);
  }
}

module.exports = { PendingWork, watchEventLoop };
