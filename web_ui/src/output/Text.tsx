// Text of any length. Only its ends are in the page, until the reader asks for more.

import { useMemo, useState } from "preact/hooks";
import { Screen } from "../model/screen";
import { download } from "../server/api";
import { ansiNodes, withoutAnsi } from "./ansi";
import { Nodes } from "./Nodes";

const END_LINES = 20;
const END_CHARS = 6000;
const MORE_LINES = 1000;
const MORE_CHARS = 100_000;
/** A fold that hides less than this is not worth a click. */
const MIN_FOLDED_LINES = 20;

function countLines(text: string, from: number, to: number): number {
  let count = 0;
  for (let at = text.indexOf("\n", from); at >= 0 && at < to; at = text.indexOf("\n", at + 1)) count++;
  return count;
}

function fold(text: string, pages: number): { head: string; hidden: string; tail: string } {
  let [headEnd, tailStart] = [0, text.length];
  for (let line = 0; line < END_LINES + pages * MORE_LINES && headEnd < text.length; line++) {
    headEnd = text.indexOf("\n", headEnd) + 1 || text.length;
  }
  for (let line = 0; line < END_LINES && tailStart > 0; line++) tailStart = text.lastIndexOf("\n", tailStart - 2) + 1;
  headEnd = Math.min(headEnd, END_CHARS + pages * MORE_CHARS);
  tailStart = Math.max(tailStart, text.length - END_CHARS);
  const [lines, chars] = [countLines(text, headEnd, tailStart), tailStart - headEnd];
  if (lines < MIN_FOLDED_LINES && chars < END_CHARS) return { head: text, hidden: "", tail: "" };
  const hidden = lines < MIN_FOLDED_LINES ? `${chars.toLocaleString()} characters` : `${lines.toLocaleString()} lines`;
  return { head: text.slice(0, headEnd), hidden, tail: text.slice(tailStart) };
}

function saveAs(text: string): void {
  const url = URL.createObjectURL(new Blob([withoutAnsi(text)], { type: "text/plain" }));
  download(url, "output.txt");
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}

export function Text({ text, kind = "" }: { text: string; kind?: string }) {
  const [pages, setPages] = useState(0);
  const { head, hidden, tail } = useMemo(() => fold(Screen.flatten(text), pages), [text, pages]);
  return (
    <div class={`text ${kind}`}>
      <Nodes as="pre" make={() => ansiNodes(head)} from={[head]} />
      {(hidden || pages > 0) && (
        <div class="fold">
          {hidden && <span>{hidden} folded</span>}
          {hidden && <button onClick={() => setPages(pages + 1)}>Show more</button>}
          {pages > 0 && <button onClick={() => setPages(0)}>Fold again</button>}
          <button onClick={() => saveAs(text)}>Download all</button>
        </div>
      )}
      {tail && <Nodes as="pre" make={() => ansiNodes(tail)} from={[tail]} />}
    </div>
  );
}
