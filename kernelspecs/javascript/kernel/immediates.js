"use strict";
/*
 * Keeps Node's `setImmediate` queue working when a callback is terminated.
 *
 * Node moves on to the next callback of a batch in a `finally` block, which termination skips.
 * Left alone, it then either loses the rest of the batch and polls for it for ever, or fails
 * again and again on the entry that was running. Only private fields can prevent that.
 */

const { executionAsyncResource } = require("node:async_hooks");
const { clearImmediate, setImmediate } = require("node:timers");

const nothing = () => {};

/**
 * Repairs the queue. It is called on top of the stuck code's stack, just before that is terminated.
 */
function releaseImmediate() {
  /** @type {any} */
  const running = executionAsyncResource();
  if (!running._onImmediate || !running._destroyed) return;

  if (running._idlePrev === null) {
    // The first of its batch: Node forgets the others, so they are queued anew.
    for (let next = running._idleNext; next; next = running._idleNext) {
      const { _onImmediate: callback, _argv: args } = next;
      clearImmediate(next);
      running._idleNext = next._idleNext;
      if (callback) setImmediate(callback, ...(args ?? []));
    }
    return;
  }
  // Node resumes at this entry, so it has to be one that can run.
  Object.assign(running, { _destroyed: false, _onImmediate: nothing });
  // That counts it as done twice. An entry that is queued and then unlinked makes up for it.
  const before = setImmediate(nothing);
  setImmediate(nothing).unref();
  const after = setImmediate(nothing);
  Object.assign(before, { _idleNext: after });
  Object.assign(after, { _idlePrev: before });
}

module.exports = { releaseImmediate };
