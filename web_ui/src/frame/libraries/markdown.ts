// Markdown and maths, for a widget's labels and outputs.

import css from "katex/dist/katex.min.css";
import renderMathInElement from "katex/contrib/auto-render";
import { addStyle } from "./style";

export { latexNodes, markdownNodes } from "../../output/markdown";

addStyle(css);

const DELIMITERS = [
  { left: "$$", right: "$$", display: true },
  { left: "\\[", right: "\\]", display: true },
  { left: "\\(", right: "\\)", display: false },
  { left: "$", right: "$", display: false },
];

export function typesetWithin(element: HTMLElement): void {
  renderMathInElement(element, { delimiters: DELIMITERS, throwOnError: false });
}
