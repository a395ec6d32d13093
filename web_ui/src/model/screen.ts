// Just enough of a terminal for progress bars. Colour codes stay in the text.

const REACHABLE_LINES = 100;
// eslint-disable-next-line no-control-regex
const CONTROLS = /(\r\n|[\r\n\b]|\x1b\[\d*[AK])/;
// eslint-disable-next-line no-control-regex
const MOVES = /[\r\b]|\x1b\[\d*[AK]/;

export class Screen {
  private settled = "";
  private lines = [""];
  private row = 0;
  /** Null at the end of the line. */
  private column: number | null = null;

  static flatten(text: string): string {
    return MOVES.test(text) ? new Screen().write(text).text : text;
  }

  get text(): string {
    return this.settled + this.lines.join("\n");
  }

  write(text: string): this {
    for (const piece of text.split(CONTROLS)) if (piece) this.obey(piece);
    const extra = Math.min(this.lines.length - REACHABLE_LINES, this.row);
    if (extra > 0) {
      this.settled += `${this.lines.splice(0, extra).join("\n")}\n`;
      this.row -= extra;
    }
    return this;
  }

  private obey(piece: string): void {
    const line = this.lines[this.row] ?? "";
    const column = this.column ?? line.length;
    if (piece.endsWith("\n")) {
      this.lines[++this.row] ??= "";
      this.column = 0;
    } else if (piece === "\r" || piece === "\b") {
      this.column = piece === "\r" ? 0 : Math.max(column - 1, 0);
    } else if (!MOVES.test(piece)) {
      // Columns cannot be counted through colour codes, so such a line is replaced from here on.
      const rest = column < line.length && !line.includes("\x1b") ? line.slice(column + piece.length) : "";
      this.lines[this.row] = (column < line.length ? line.slice(0, column) : line) + piece + rest;
      this.column = rest ? column + piece.length : null;
    } else if (piece.endsWith("A")) {
      this.row = Math.max(this.row - (Number(piece.slice(2, -1)) || 1), 0);
    } else {
      this.lines[this.row] = piece.includes("2") ? "" : line.slice(0, column);
    }
  }
}
