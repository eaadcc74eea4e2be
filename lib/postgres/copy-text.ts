/** One value for each column, as the server prints it. */
export type TextRow = readonly (string | null)[];

const NEWLINE = 10;
const ESCAPES: Readonly<Record<string, string>> = { b: '\b', f: '\f', n: '\n', r: '\r', t: '\t', v: '\v' };

function parseLine(line: string): TextRow {
  const cells: (string | null)[] = line.split('\t');
  if (!line.includes('\\')) return cells;
  return cells.map((cell) =>
    cell === '\\N' ? null : cell!.replace(/\\(.)/gs, (_, next: string) => ESCAPES[next] ?? next),
  );
}

/** Batches of rows from what `COPY ... TO` writes in its text format and UTF-8, cut anywhere. */
export async function* parseCopyText(chunks: AsyncIterable<Buffer>): AsyncGenerator<TextRow[]> {
  const decoder = new TextDecoder('utf-8', { fatal: true, ignoreBOM: true });
  let unfinished: Buffer[] = [];
  for await (const chunk of chunks) {
    const end = chunk.lastIndexOf(NEWLINE);
    if (end >= 0) {
      const lines = decoder.decode(Buffer.concat([...unfinished, chunk.subarray(0, end)]));
      unfinished = [];
      yield lines.split('\n').map(parseLine);
    }
    if (end + 1 < chunk.length) unfinished.push(chunk.subarray(end + 1));
  }
  if (unfinished.length > 0) throw new Error('The rows ended in the middle of one.');
}
