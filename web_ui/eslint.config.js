import js from "@eslint/js";
import typescript from "typescript-eslint";

export default [
  { ignores: ["dist", "out", "src/server/types.ts"] },
  js.configs.recommended,
  ...typescript.configs.strict,
  { rules: { eqeqeq: "error", "prefer-const": "error" } },
];
