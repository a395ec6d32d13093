// The page's copy of the kernel's widgets, as plain data. No widget's code runs here.

import type { Bundle } from "../model/notebook";
import type { Kept } from "./capture";

/** Beyond these, the oldest that no frame shows are forgotten. The kernel can tell of them again. */
const MAX_MODELS = 5000;
const REFERENCE = "IPY_MODEL_";

interface Buffer {
  path: unknown[];
  base64: string;
}

export interface Model {
  /** Absent until the kernel has sent all of it. */
  state?: Bundle;
  buffers: Buffer[];
  gone?: "closed" | "missing";
  /** Whether the kernel has told of it since it last went to another state. */
  sure: boolean;
  clearBeforeNext?: boolean;
}

export function stateIn(data: Bundle): Bundle {
  return typeof data.state === "object" ? { ...data.state } : {};
}

/** Takes in a message's `state` and its buffers, which replace those of the same attributes. */
export function merge(model: Model, data: Bundle, buffers: string[]): void {
  const [state, paths] = [stateIn(data), Array.isArray(data.buffer_paths) ? data.buffer_paths : []];
  const fresh = buffers.flatMap((base64, at) => (Array.isArray(paths[at]) ? { path: paths[at], base64 } : []));
  const changed = new Set([...Object.keys(state), ...fresh.map(({ path }) => path[0])]);
  model.state = { ...model.state, ...state };
  model.buffers = [...model.buffers.filter(({ path }) => !changed.has(path[0])), ...fresh];
}

/** As the message that would carry all of it. */
export function whole({ state, buffers }: Model): { data: Bundle; buffers: string[] } {
  const data = { method: "update", state, buffer_paths: buffers.map(({ path }) => path) };
  return { data, buffers: buffers.map(({ base64 }) => base64) };
}

export function outputsOf({ state }: Model): Kept[] {
  return Array.isArray(state?.outputs) ? state.outputs : [];
}

/** The widgets that a `jslink` joins. None for any other model. */
export function endsOf({ state }: Model): string[] {
  if (state?._model_name !== "LinkModel" && state?._model_name !== "DirectionalLinkModel") return [];
  return [state.source, state.target].map((end) => String((end as unknown[] | null)?.[0]).replace(REFERENCE, ""));
}

export class Models extends Map<string, Model> {
  constructor(private readonly shown: (id: string) => boolean) {
    super();
  }

  /** Makes an empty one if need be. */
  at(id: string): Model {
    const model = this.get(id) ?? { buffers: [], sure: false };
    this.set(id, model);
    for (const oldest of this.keys()) {
      if (this.size <= MAX_MODELS) break;
      if (oldest !== id && !this.shown(oldest)) this.delete(oldest);
    }
    return model;
  }
}
