// What an Output widget holds after one more message. kernelgate_python/widgets.py does the same in the kernel.

import type { Bundle, Output } from "../model/notebook";

const MAX_OUTPUTS = 200;
const MAX_TEXT_CHARS = 200_000;

export const OUTPUT_TYPES = ["stream", "display_data", "execute_result", "error", "clear_output"];

export type Kept = Output & { transient?: Bundle };

export interface Captured {
  outputs: Kept[];
  clearBeforeNext?: boolean;
}

export function captured({ outputs, clearBeforeNext }: Captured, type: string, content: Bundle): Captured {
  if (type === "clear_output") return content.wait ? { outputs, clearBeforeNext: true } : { outputs: [] };
  const [kept, output] = [clearBeforeNext ? [] : [...outputs], { ...content, output_type: type } as Kept];
  if (output.output_type === "stream") {
    const last = kept.at(-1);
    const before = last?.output_type === "stream" && last.name === output.name && kept.pop() ? last.text : "";
    output.text = (before + output.text).slice(-MAX_TEXT_CHARS);
  }
  return { outputs: [...kept, output].slice(-MAX_OUTPUTS) };
}

/** After an `update_display_data`. The same array, if it names none of them. */
export function redisplayed(outputs: Kept[], content: Bundle): Kept[] {
  const id = (content.transient as Bundle | undefined)?.display_id;
  const named = (output: Kept) => id !== undefined && output?.transient?.display_id === id;
  return outputs.some(named) ? outputs.map((output) => (named(output) ? { ...output, ...content } : output)) : outputs;
}
