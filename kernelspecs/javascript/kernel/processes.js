"use strict";
// Finds the running cell's processes by the tag that they inherit (kernelgate/guest/interrupts.py).

const { readFileSync, readdirSync } = require("node:fs");
const process = require("node:process");

/** @param {number} pid */
function tagOf(pid) {
  return /^Max resident set +(\S+)/m.exec(readFileSync(`/proc/${pid}/limits`, "utf8"))?.[1];
}

/** @param {number} pid */
function sessionOf(pid) {
  const stat = readFileSync(`/proc/${pid}/stat`, "utf8");
  return stat.slice(stat.lastIndexOf(")")).split(" ")[4];
}

/** @template T @param {() => T} action @returns {T | undefined} Undefined if the process has gone. */
function unlessGone(action) {
  try {
    return action();
  } catch {
    return undefined;
  }
}

/** @param {number} pid @returns {number[]} Its descendants, each before its own children. */
function descendantsOf(pid) {
  return (unlessGone(() => readdirSync(`/proc/${pid}/task`)) ?? [])
    .flatMap((thread) => unlessGone(() => readFileSync(`/proc/${pid}/task/${thread}/children`, "utf8").match(/\d+/g)) ?? [])
    .flatMap((child) => [Number(child), ...descendantsOf(Number(child))]);
}

/**
 * Sends SIGINT to what the running cell started, as Ctrl-C in a terminal would.
 * @param {{detached: boolean}} options Whether to include processes in a session of their own.
 */
function interruptProcesses({ detached }) {
  // The relay, which is the kernel's parent, adopts orphans.
  const others = descendantsOf(process.ppid).filter((pid) => pid !== process.pid);
  const started = others.filter((pid) =>
    unlessGone(() => tagOf(pid) === tagOf(process.pid) && (detached || sessionOf(pid) === sessionOf(process.pid))),
  );
  for (const pid of started) unlessGone(() => process.kill(pid, "SIGINT"));
}

module.exports = { interruptProcesses };
