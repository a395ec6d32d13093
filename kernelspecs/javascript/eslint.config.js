"use strict";

const js = require("@eslint/js");
const globals = require("globals");

module.exports = [
  js.configs.recommended,
  {
    // Node's own globals are left out on purpose. A cell may declare a `process` or a
    // `setTimeout` of its own, so the kernel imports them from their modules.
    languageOptions: { sourceType: "commonjs", globals: { ...globals.commonjs, __dirname: "readonly" } },
    rules: { eqeqeq: "error", "no-var": "error", "prefer-const": "error", strict: "error" },
  },
  { files: ["**/*.mjs"], languageOptions: { sourceType: "module" } },
];
