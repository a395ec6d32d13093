// Bundles src/ into out/. Every file but index.html has its digest in its name.

import { createHash } from "node:crypto";
import { mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { basename } from "node:path";
import { build } from "esbuild";

const common = { bundle: true, minify: true, target: "es2022", logLevel: "warning" };

function emit(name, text) {
  const named = name.replace(".", `-${createHash("sha256").update(text).digest("hex").slice(0, 8)}.`);
  writeFileSync(`out/${named}`, text);
  return `ui/static/${named}`;
}

function fill(template, values) {
  return readFileSync(template, "utf8").replace(/\{(\w+)\}/g, (whole, name) => values[name] ?? whole);
}

/** KaTeX lists each font in three formats, and every browser that runs the page takes the first. */
const onlyWoff2 = {
  name: "only-woff2",
  setup(plugin) {
    plugin.onLoad({ filter: /katex\.min\.css$/ }, ({ path }) => ({
      contents: readFileSync(path, "utf8").replace(/,url\([^)]+\.(woff|ttf)\) format\("\w+"\)/g, ""),
      loader: "css",
    }));
  },
};

rmSync("out", { recursive: true, force: true });
mkdirSync("out");

// An opaque origin cannot load the server's files, so the frame's script is inline.
const inner = await build({ ...common, entryPoints: ["src/frame/frame.ts"], write: false });
const frame = emit("frame.html", fill("src/frame/frame.html", { script: inner.outputFiles[0].text }));

const { metafile } = await build({
  ...common,
  entryPoints: ["src/main.tsx"],
  outdir: "out",
  entryNames: "[name]-[hash]",
  loader: { ".woff2": "file" },
  define: { FRAME_URL: JSON.stringify(frame) },
  plugins: [onlyWoff2],
  metafile: true,
});
const made = (suffix) => `ui/static/${basename(Object.keys(metafile.outputs).find((name) => name.endsWith(suffix)))}`;
const icon = emit("icon.svg", readFileSync("src/icon.svg", "utf8"));
writeFileSync("out/index.html", fill("src/index.html", { script: made(".js"), style: made(".css"), icon }));
