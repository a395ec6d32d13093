/** The file of the session that a URL in an output names. Null if it names anything else. */
export function sessionPath(url: string): string | null {
  const inside = url.trim().replace(/^(sandbox:|file:\/\/)?\/mnt\/data\/+/, "");
  if (/^([a-z][\w+.-]*:|[/#?]|$)/i.test(inside)) return null;
  const names: string[] = [];
  for (const name of decoded(inside.replace(/[?#].*/s, "")).split("/")) {
    if (name === ".." && !names.pop()) return null;
    if (!["", ".", ".."].includes(name)) names.push(name);
  }
  return names.join("/") || null;
}

/** `FileLink` does not encode a name such as `50%.csv`. */
export function decoded(text: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}
