// Where the texts of several cells meet in one. By this, a split or a merge is undone with what was typed since.

import { changesBetween } from "./text";

/** Texts, and between each two the line ends that neither of them has. */
export interface Parts {
  texts: string[];
  gaps: string[];
}

export function joined({ texts, gaps }: Parts): string {
  return texts.map((text, index) => text + (gaps[index] ?? "")).join("");
}

export function cut(text: string, positions: number[]): Parts {
  const parts: Parts = { texts: [], gaps: [] };
  let start = 0;
  for (const position of positions) {
    const before = text.slice(start, Math.max(position, start)).replace(/\n+$/, "");
    const gap = text.slice(start + before.length).match(/^\n*/)?.[0] ?? "";
    parts.texts.push(before);
    parts.gaps.push(gap);
    start += before.length + gap.length;
  }
  parts.texts.push(text.slice(start));
  return parts;
}

/** Cuts a text that has been edited since those parts were joined. */
export function cutAgain(parts: Parts, text: string): Parts {
  if (text === joined(parts)) return parts;
  const changes = changesBetween(joined(parts), text);
  let end = 0;
  const positions = parts.gaps.map((gap, index) => {
    end += (parts.texts[index] ?? "").length + gap.length;
    return changes.mapPos(end - gap.length, 1);
  });
  return cut(text, positions);
}
