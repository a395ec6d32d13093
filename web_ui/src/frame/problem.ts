export function problem(what: string, error: unknown): HTMLElement {
  const textContent = `${what}: ${error instanceof Error ? error.message : error}`;
  return Object.assign(document.createElement("p"), { className: "problem", textContent });
}
