// How this browser likes the page.

import { computed, effect, signal, type Signal } from "@preact/signals";

function remembered<T>(name: string, usual: T): Signal<T> {
  const key = `kernelgate.${name}`;
  const value = signal<T>(JSON.parse(localStorage.getItem(key) ?? "null") ?? usual);
  effect(() => localStorage.setItem(key, JSON.stringify(value.value)));
  return value;
}

function media(query: string): Signal<boolean> {
  const list = matchMedia(query);
  const matches = signal(list.matches);
  list.addEventListener("change", () => (matches.value = list.matches));
  return matches;
}

const systemDark = media("(prefers-color-scheme: dark)");
const chosenDark = remembered<boolean | null>("dark", null);
export const dark = computed(() => chosenDark.value ?? systemDark.value);
effect(() => void (document.documentElement.style.colorScheme = dark.value ? "dark" : "light"));

/** Choosing the system's theme goes back to following the system. */
export function toggleTheme(): void {
  chosenDark.value = dark.value === systemDark.value ? !dark.value : null;
}

export const lineNumbers = remembered("lineNumbers", false);

export type Side = "left" | "right";

/** In a narrow window, one side at most is open, and it covers the notebook. */
export const narrow = media("(max-width: 1000px)");
export const drawer = signal<Side | null>(null);
const sides = { left: remembered("left", true), right: remembered("right", true) };

export function isOpen(side: Side): boolean {
  return narrow.value ? drawer.value === side : sides[side].value;
}

export function setOpen(side: Side, open: boolean): void {
  if (narrow.value) drawer.value = open ? side : null;
  else sides[side].value = open;
}
