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

/** How that number was written, if JavaScript would write it otherwise. */
export function sourceOf(holder: object, key: string): string | undefined {
  const source = (holder as Holder)[SOURCES]?.get(key);
  return source && Number(source) === Reflect.get(holder, key) ? source : undefined;
}

export function writeJson(value: unknown, indent?: number): string {
  function exact(this: object, key: string, each: unknown): unknown {
    const source = sourceOf(this, key);
    return source ? JSON.rawJSON(source) : each;
  }
  return JSON.stringify(value, exact, indent);
}
