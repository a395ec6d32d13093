"use strict";
// Node 20's `fetch` ignores the proxy variables, so the kernel hands it a dispatcher that does not.

const process = require("node:process");

const { defineGlobals } = require("./globals.js");

/** Debian's Node.js is built on this package, and finds it by name. */
const UNDICI = "undici";

function proxyFetch() {
  if (!process.env.https_proxy) return;
  const direct = globalThis.fetch;
  let prepared = false;
  defineGlobals({
    /** @param {Parameters<typeof direct>} args */
    fetch(...args) {
      // undici is loaded at the first call, because that would slow the start of every kernel.
      if (!prepared) useProxy();
      prepared = true;
      return direct(...args);
    },
  });
}

function useProxy() {
  let undici;
  try {
    undici = require(UNDICI);
  } catch {
    // An operator's own image may lack it. A newer Node heeds NODE_USE_ENV_PROXY instead.
    return;
  }
  undici.setGlobalDispatcher(new undici.EnvHttpProxyAgent());
}

module.exports = { proxyFetch };
