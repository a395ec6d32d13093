// JSON in which every number keeps its digits. JavaScript would round 1234567890123456789, and write 1.0 as 1.

/** The source of such numbers, by key, on the object that holds them. A symbol survives `{ ...holder }`. */
const SOURCES = Symbol("sources");

type Holder = { [SOURCES]?: Map<string, string> };

declare global {
  interface JSON {
    rawJSON(text: string): unknown;
  }
}

export function parseJson<T>(text: string): T {
  return JSON.parse(text, function (this: Holder, key, value, context?: { source?: string }) {
    const source = context?.source;
    if (typeof value === "number" && source && source !== String(value)) (this[SOURCES] ??= new Map()).set(key, source);
    return value;
  });
}

export function writeJson(value: unknown, indent?: number): string {
  function exact(this: Holder, key: string, each: unknown): unknown {
    const source = this[SOURCES]?.get(key);
    return source && Number(source) === each ? JSON.rawJSON(source) : each;
  }
  return JSON.stringify(value, exact, indent);
}
