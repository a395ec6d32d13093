// The ways of writing maths in Markdown that Jupyter and models use, and the KaTeX plugin does not know.

import type MarkdownIt from "markdown-it";

/** Pandoc's rule, which leaves "$5 or $6" alone. The plugin also wants no letter on either side. */
const DOLLARS = /\$(?![\s$])((?:\\.|[^\\$`])+?)(?<!\s)\$(?![\d$])/sy;
const PARENTHESES = /(\\\\?)\((?<tex>.+?)\1\)/sy;
/** With one backslash and within a line, brackets are merely escaped, as in `\[1\]`. */
const BRACKETS = /(?:(\\\\)|(?<=^|\n)\\(?=.*?\\\][ \t]*(?:\n|$)))\[(?<tex>.+?)\\?\\\]/sy;
const MAX_CHARS = 10_000;

export function moreMaths(parser: InstanceType<typeof MarkdownIt>): void {
  parser.inline.ruler.before("escape", "more_maths", (state, silent) => {
    const { src, pos, posMax } = state;
    if (!"$\\".includes(src.charAt(pos)) || src.charAt(pos - 1) === "$") return false;
    const from = Math.max(pos - 1, 0);
    const text = src.slice(from, Math.min(posMax, pos + MAX_CHARS));
    for (const pattern of [DOLLARS, PARENTHESES, BRACKETS]) {
      pattern.lastIndex = pos - from;
      const found = pattern.exec(text);
      if (!found) continue;
      const type = pattern === BRACKETS ? "math_inline_block" : "math_inline";
      if (!silent) state.push(type, "math", 0).content = found.groups?.tex ?? found[1] ?? "";
      state.pos += found[0].length;
      return true;
    }
    return false;
  });
}
