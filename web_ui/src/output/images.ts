import type { Bundle } from "../model/notebook";

const SVG = "image/svg+xml";
const TYPES = [SVG, "image/png", "image/jpeg", "image/gif", "image/webp"];

/** As an `<img>`, an SVG has an opaque origin, runs no script and loads nothing. */
export function imageOf(data: Bundle): { mime: string; url: string } | null {
  const mime = TYPES.find((type) => typeof data[type] === "string");
  if (!mime) return null;
  const body = data[mime] as string;
  if (mime !== SVG || !body.includes("<")) return { mime, url: `data:${mime};base64,${body}` };
  // HTML lets an SVG leave out its namespace, and an image does not.
  const whole = /<svg[^>]*\sxmlns=/.test(body) ? body : body.replace("<svg", '<svg xmlns="http://www.w3.org/2000/svg"');
  return { mime, url: `data:${mime};charset=utf-8,${encodeURIComponent(whole.replace(/\p{Surrogate}/gu, ""))}` };
}
