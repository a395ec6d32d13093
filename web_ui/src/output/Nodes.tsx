import { useLayoutEffect, useRef } from "preact/hooks";

interface Props {
  as?: "div" | "pre";
  class?: string;
  make(): Node;
  /** `make` runs again when one of these changes. */
  from: unknown[];
  onClick?(event: MouseEvent): void;
}

/** An element whose children are made outside Preact. */
export function Nodes({ as = "div", make, from, ...attributes }: Props) {
  const element = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => element.current?.replaceChildren(make()), from);
  const Tag = as as "div";
  return <Tag ref={element} {...attributes} />;
}
