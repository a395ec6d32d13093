export function addStyle(css: string): void {
  document.head.append(Object.assign(document.createElement("style"), { textContent: css }));
}
