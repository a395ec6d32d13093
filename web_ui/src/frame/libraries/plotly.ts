// Plotly's charts. build.js puts plotly.js itself ahead of this.

import type { Bundle } from "../../model/notebook";
import type { Dispose } from "../show";

declare const Plotly: {
  newPlot(into: HTMLElement, figure: object): Promise<void>;
  purge(element: HTMLElement): void;
};

const USUAL_HEIGHT = 420;

export async function draw(figure: Bundle, into: HTMLElement): Promise<Dispose> {
  const { width, height } = (figure.layout ?? {}) as Bundle;
  const chart = into.appendChild(Object.assign(document.createElement("div"), { className: "chart" }));
  chart.style.width = Number(width) ? `${width}px` : "100%";
  chart.style.height = `${Number(height) || USUAL_HEIGHT}px`;
  chart.style.overflow = "hidden";
  const config = { responsive: true, displaylogo: false, ...(figure.config as Bundle), showSendToCloud: false };
  // Plotly changes what it is given.
  await Plotly.newPlot(chart, structuredClone({ ...figure, config }));
  return () => Plotly.purge(chart);
}
