import { useLayoutEffect, useRef, useState } from "preact/hooks";

/** Whether an element has come near the notebook's window yet. Editors and frames wait for that. */
export function useNear<T extends HTMLElement>() {
  const element = useRef<T>(null);
  const [near, setNear] = useState(false);
  useLayoutEffect(() => {
    if (near || !element.current) return;
    const options = { root: element.current.closest(".notebook"), rootMargin: "1200px" };
    const observer = new IntersectionObserver(
      (seen) => seen.some((each) => each.isIntersecting) && setNear(true),
      options,
    );
    observer.observe(element.current);
    return () => observer.disconnect();
  }, [near]);
  return [element, near] as const;
}
