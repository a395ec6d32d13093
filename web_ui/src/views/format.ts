// Quantities in a few characters.

import { account } from "../server/api";

export function duration(seconds: number): string {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 100) return `${Number(seconds.toFixed(seconds < 10 ? 1 : 0))} s`;
  if (seconds < 6000) return `${Math.round(seconds / 60)} min`;
  return seconds < 172_800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86_400)} days`;
}

export function ago(moment: string): string {
  const minutes = Math.floor((Date.now() - Date.parse(moment)) / 60_000);
  if (minutes < 1) return "just now";
  return `${minutes < 100 ? `${minutes} min` : duration(60 * minutes)} ago`;
}

export function size(bytes: number): string {
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), 3);
  const value = bytes / 1024 ** power;
  return `${Number(value.toFixed(value < 10 ? 1 : 0))} ${["B", "KB", "MB", "GB"][power]}`;
}

export function languageName(name: string): string {
  return (
    account.value?.languages.find((language) => language.name === name)?.display_name.replace(/ [(\d].*/, "") ?? name
  );
}

export function statusName(status: string): string {
  return status.replaceAll("_", " ");
}
