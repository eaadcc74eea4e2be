import type { Tokens } from '../expression/tokens.js';
import { SIMPLE_KINDS, decimalType, type Kind, type PrimitiveType, type Type } from '../format/types.js';

/** Other names for Iceberg's types, such as a server's. A name may have several words. */
export type TypeAliases = ReadonlyMap<string, Kind>;

/** The others came with format version 3, which cannot be written. */
const PLAIN_KINDS: readonly Kind[] = SIMPLE_KINDS.filter((kind) => kind !== 'unknown' && !kind.endsWith('_ns'));
const MAX_PRECISION = 38;

function whole(tokens: Tokens, least: number, most: number): number {
  const { kind, text } = tokens.peek();
  if (kind !== 'number' || !/^\d+$/.test(text) || Number(text) < least || Number(text) > most)
    throw tokens.refusal(`a whole number from ${least} to ${most}`);
  return Number(tokens.next().text);
}

function enclosed<Inner>(tokens: Tokens, open: string, close: string, read: () => Inner): Inner {
  tokens.expect(open);
  const inner = read();
  tokens.expect(close);
  return inner;
}

function readKind(tokens: Tokens, aliases: TypeAliases): Kind {
  const ownNames = [...PLAIN_KINDS, 'decimal' as const, 'fixed' as const].map((kind) => [kind, kind] as const);
  // "timestamp with time zone" must be tried before "timestamp".
  const longestFirst = [...ownNames, ...aliases].sort(([a], [b]) => b.length - a.length);
  for (const [name, kind] of longestFirst) if (tokens.accept(...name.split(' '))) return kind;
  throw tokens.refusal(`a type: ${PLAIN_KINDS.join(', ')}, decimal(P,S), fixed[N] or list<TYPE>`);
}

function readPrimitive(tokens: Tokens, aliases: TypeAliases): PrimitiveType {
  const kind = readKind(tokens, aliases);
  if (kind === 'decimal') {
    return enclosed(tokens, '(', ')', () => {
      const precision = whole(tokens, 1, MAX_PRECISION);
      return decimalType(precision, tokens.accept(',') ? whole(tokens, 0, precision) : 0);
    });
  }
  if (kind !== 'fixed') return kind;
  const [open, close] = tokens.sees('(') ? ['(', ')'] : ['[', ']'];
  return `fixed[${enclosed(tokens, open, close, () => whole(tokens, 1, 2 ** 31 - 1))}]`;
}

const listType = (element: Type): Type => ({ type: 'list', 'element-id': 0, 'element-required': false, element });

function readMap(tokens: Tokens, aliases: TypeAliases): Type {
  const key = readType(tokens, aliases);
  tokens.expect(',');
  const value = readType(tokens, aliases);
  return { type: 'map', 'key-id': 0, key, 'value-id': 0, 'value-required': false, value };
}

function readStruct(tokens: Tokens, aliases: TypeAliases): Type {
  const taken = new Set<string>();
  const fields = tokens.separated(() => {
    const folded = tokens.peek().text.toLowerCase();
    if (taken.has(folded)) throw tokens.refusal('a new field name');
    taken.add(folded);
    const name = tokens.name();
    tokens.accept(':');
    return { id: 0, name, required: false, type: readType(tokens, aliases) };
  });
  return { type: 'struct', fields };
}

/** Everything within the type is optional, and its field ids are all 0. */
export function readType(tokens: Tokens, aliases: TypeAliases): Type {
  const within = (read: typeof readType): Type => enclosed(tokens, '<', '>', () => read(tokens, aliases));
  let type: Type;
  if (tokens.accept('list')) type = listType(within(readType));
  else if (tokens.accept('map')) type = within(readMap);
  else if (tokens.accept('struct')) type = within(readStruct);
  else type = readPrimitive(tokens, aliases);
  while (tokens.accept('[', ']')) type = listType(type);
  return type;
}
