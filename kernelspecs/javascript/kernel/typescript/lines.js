"use strict";
/*
 * Moves each token of compiled code to the line that it came from. Every stack trace then has the
 * user's lines, also one that the code prints itself, and nothing has to keep a source map.
 *
 * The compiler writes every semicolon, so a line break may always be removed.
 */

const { SourceMap } = require("node:module");
const acorn = require("acorn");

const { OPTIONS } = require("../syntax.js");

/** A line break after the first kind of token, or before the second, would change the meaning. */
const NO_BREAK_AFTER = /^(async|break|continue|return|throw|using|yield)$/;
const NO_BREAK_BEFORE = /^(=>|\+\+|--)$/;

/**
 * Finds how far down each token may be moved. The compiler reorders some code, such as decorators,
 * which must not drag the following tokens along. So the longest sequence of the user's own tokens
 * whose lines never go back sets the limits.
 * @param {number[]} lines Negative for tokens that the compiler added.
 * @returns {number[]} For each token, the last line that it may be on.
 */
function lastLines(lines) {
  /** @type {number[]} For each length, the index at which the best run of that length ends. */
  const ends = [];
  const previous = new Int32Array(lines.length);
  for (const [index, line] of lines.entries()) {
    if (line < 0) continue;
    let [low, high] = [0, ends.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (lines[ends[middle]] <= line) low = middle + 1;
      else high = middle;
    }
    previous[index] = ends[low - 1] ?? -1;
    ends[low] = index;
  }
  const limits = lines.map(() => Infinity);
  for (let index = ends.at(-1) ?? -1; index >= 0; index = previous[index]) limits.fill(lines[index], previous[index] + 1, index + 1);
  return limits;
}

/** @param {string} source @param {string} compiled @param {import("node:module").SourceMapPayload} payload */
function keepLines(source, compiled, payload) {
  const map = new SourceMap(payload);
  /** @param {acorn.Position} position @returns {Partial<import("node:module").SourceMapping>} */
  const originOf = ({ line, column }) => map.findEntry(line - 1, column);

  /** @type {acorn.Token[]} */
  const tokens = [];
  try {
    acorn.parse(compiled, { ...OPTIONS, onToken: tokens });
  } catch (error) {
    // Mistakes such as a name that is declared twice get past the compiler's parser.
    const { loc } = /** @type {import("../syntax.js").ParseError} */ (error);
    if (!loc) throw error;
    const { originalLine = 0, originalColumn = 0 } = originOf(loc);
    throw Object.assign(Object(error), { pos: 0, loc: { line: originalLine + 1, column: originalColumn } });
  }
  tokens.pop();

  const origins = tokens.map(({ loc }) => originOf(/** @type {acorn.SourceLocation} */ (loc).start));
  const texts = tokens.map(({ start, end }) => compiled.slice(start, end));
  const written = source.split(/\r\n|[\r\n\u2028\u2029]/);
  const limits = lastLines(
    origins.map(({ originalLine = -1, originalColumn }, index) =>
      written[originalLine]?.startsWith(texts[index], originalColumn) ? originalLine : -1,
    ),
  );
  let [script, line, end, last] = ["", 0, 0, ""];
  for (const [index, token] of tokens.entries()) {
    const text = texts[index];
    const { originalLine = 0, originalColumn = 0 } = origins[index];
    const inTemplate = /template$/i.test(token.type.label) || /template$/i.test(tokens[index - 1]?.type.label ?? "");
    const isFirstOnLine = compiled.slice(end, token.start).includes("\n");
    const canBreak = isFirstOnLine || !(inTemplate || NO_BREAK_AFTER.test(last) || NO_BREAK_BEFORE.test(text));
    if (canBreak && originalLine > line && originalLine <= limits[index]) {
      script += "\n".repeat(originalLine - line) + " ".repeat(originalColumn);
      line = originalLine;
    } else if (index > 0 && token.start > end) {
      script += " ";
    }
    script += text;
    line += (token.loc?.end.line ?? 0) - (token.loc?.start.line ?? 0);
    [end, last] = [token.end, text];
  }
  return script;
}

module.exports = { keepLines };
