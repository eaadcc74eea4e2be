// The file of --table-order: a table's name or a pattern on each line, and perhaps a rank after it.
import { Refusal } from '../../base/errors.js';
import { linesOf, refusalAt } from './lines.js';

/** As in gpexpand, lower ranks go first, and a table has this one unless it is given another. */
export const DEFAULT_RANK = 2;
const MOST_PATTERNS = 1000;

export interface TableOrder {
  /** Among equal ranks, the file's order holds. */
  rankOf(database: string, name: string): number;
  /** The lines that `rankOf` has not yet found a table for. */
  unused(): string[];
}

interface Entry {
  readonly text: string;
  readonly pattern: string;
  readonly rank: number;
  readonly index: number;
}

const ENTRY = /^(.*[^\s,;|])[\s,;|]+"?([+-]?\d{1,9})(?:\.0+)?"?$/;
const HEADING = /^"?(fq_name|name|pattern|table(_?name)?s?)"?([\s,;|]+"?(rank|order|priority)"?)?[\s,;|]*$/i;
const MOST_CHARACTERS = 400;

/** Only the order depends on it, so neither case nor quotes count. */
const plain = (name: string): string => name.replace(/["“”]/g, '').toLowerCase();

/** `*` stands for any text. */
function matches(pattern: string, name: string): boolean {
  const pieces = pattern.split('*');
  const first = pieces[0]!;
  const last = pieces.at(-1)!;
  if (!name.startsWith(first)) return false;
  let at = first.length;
  for (const piece of pieces.slice(1, -1)) {
    at = name.indexOf(piece, at);
    if (at < 0) return false;
    at += piece.length;
  }
  return name.length - at >= last.length && name.endsWith(last);
}

function entriesOf(text: string, source: string): Entry[] {
  const lines = linesOf(text).filter((line) => /[^\s,;|]/.test(line.text));
  if (lines.length > 1 && HEADING.test(lines[0]!.text)) lines.shift();
  if (lines.length === 0) throw new Refusal(`${source} names no table. List at least one, such as sales.orders 1.`);
  return lines.map((line, index) => {
    const advice = 'Give a name or pattern, and then a whole number, such as sales.* 1.';
    if (line.text.length > MOST_CHARACTERS) throw refusalAt(source, line, `It is too long for a name. ${advice}`);
    const cells = line.text.replace(/[\s,;|]+$/, '');
    const [, name = cells, rank = '1'] = ENTRY.exec(cells) ?? [];
    if (/[\s,;|]/.test(name.replace(/"[^"]*"/g, ''))) {
      throw refusalAt(source, line, `${JSON.stringify(line.text)} is not understood. ${advice}`);
    }
    return { text: name, pattern: plain(name), rank: Number(rank), index };
  });
}

/** A name is `table`, `schema.table` or `database.schema.table`. The first line that fits a table gives its rank. */
export function parseTableOrder(text: string, source: string): TableOrder {
  const entries = entriesOf(text, source);
  const patterns = entries.filter(({ pattern }) => pattern.includes('*'));
  if (patterns.length > MOST_PATTERNS) {
    throw new Refusal(`${source} has more than ${MOST_PATTERNS} lines with a *. Use fewer, or whole names.`);
  }
  const names = new Map(entries.toReversed().map((entry) => [entry.pattern, entry]));
  const used = new Set<string>();
  return {
    rankOf(database, name) {
      const table = name.replace(/^("([^"]|"")*"|[^.]*)\./, '');
      const forms = [table, name, `${database}.${name}`].map(plain);
      const formFor = ({ pattern }: Entry): string => forms[Math.min(2, pattern.split('.').length - 1)]!;
      const fitting = [
        ...forms.flatMap((form) => names.get(form) ?? []),
        ...patterns.filter((entry) => matches(entry.pattern, formFor(entry))),
      ];
      for (const { pattern } of fitting) used.add(pattern);
      const [first] = fitting.sort((a, b) => a.index - b.index);
      return first ? first.rank - 0.5 + first.index / (2 * entries.length) : DEFAULT_RANK;
    },
    unused: () => entries.filter(({ pattern }) => !used.has(pattern)).map((entry) => entry.text),
  };
}
