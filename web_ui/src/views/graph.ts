// Lays out the version tree in lanes, newest first, as Git tools do.

export interface Row {
  lane: number;
  /** Lanes that come from above and end at this version. */
  children: number[];
  /** Lanes that pass it by. */
  passing: number[];
}

export function layOut(newestFirst: { version: number; parent: number | null }[]): Row[] {
  const awaited: (number | null)[] = [];
  const lanes = (wanted: (version: number) => boolean) =>
    awaited.flatMap((each, lane) => (each !== null && wanted(each) ? [lane] : []));
  return newestFirst.map(({ version, parent }) => {
    const [children, passing] = [lanes((each) => each === version), lanes((each) => each !== version)];
    const lane = children[0] ?? [...awaited, null].indexOf(null);
    for (const child of children) awaited[child] = null;
    awaited[lane] = parent ?? 0;
    return { lane, children, passing };
  });
}
