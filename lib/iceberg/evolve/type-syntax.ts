import type { Tokens } from '../expression/tokens.js';
import { decimalType, type PrimitiveType, type Type } from '../format/types.js';

const NAMES: Record<string, string> = {
  boolean: 'boolean bool',
  int: 'int integer int4 smallint int2',
  long: 'long bigint int8',
  float: 'float real float4',
  double: 'double float8',
  date: 'date',
  time: 'time',
  timestamp: 'timestamp',
  timestamptz: 'timestamptz',
  string: 'string text varchar json jsonb',
  uuid: 'uuid',
  binary: 'binary bytea',
};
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

function primitive(tokens: Tokens): PrimitiveType {
  if (tokens.accept('decimal') || tokens.accept('numeric')) {
    return enclosed(tokens, '(', ')', () => {
      const precision = whole(tokens, 1, MAX_PRECISION);
      return decimalType(precision, tokens.accept(',') ? whole(tokens, 0, precision) : 0);
    });
  }
  if (tokens.accept('fixed')) {
    const [open, close] = tokens.sees('(') ? ['(', ')'] : ['[', ']'];
    return `fixed[${enclosed(tokens, open, close, () => whole(tokens, 1, 2 ** 31 - 1))}]`;
  }
  if (tokens.accept('timestamp', 'with', 'time', 'zone')) return 'timestamptz';
  if (tokens.accept('double', 'precision')) return 'double';
  const type = Object.keys(NAMES).find((each) => NAMES[each]!.split(' ').some((name) => tokens.accept(name)));
  if (!type) throw tokens.refusal(`a type: ${Object.keys(NAMES).join(', ')}, decimal(P,S), fixed[N] or list<TYPE>`);
  tokens.accept('without', 'time', 'zone');
  return type as PrimitiveType;
}

/** A type by Iceberg's name or PostgreSQL's. Everything within it is optional, and its field ids are all 0. */
export function readType(tokens: Tokens): Type {
  const listOf = (element: Type): Type => ({ type: 'list', 'element-id': 0, 'element-required': false, element });
  const within = <Inner>(read: () => Inner): Inner => enclosed(tokens, '<', '>', read);
  let type: Type;
  if (tokens.accept('list')) type = listOf(within(() => readType(tokens)));
  else if (tokens.accept('map')) {
    const [key, value] = within(() => [readType(tokens), (tokens.expect(','), readType(tokens))] as const);
    type = { type: 'map', 'key-id': 0, key, 'value-id': 0, 'value-required': false, value };
  } else if (tokens.accept('struct')) {
    const names = new Set<string>();
    const field = () => {
      if (names.size === names.add(tokens.peek().text.toLowerCase()).size) throw tokens.refusal('a new field name');
      return { id: 0, name: tokens.name(), required: false, type: (tokens.accept(':'), readType(tokens)) };
    };
    type = { type: 'struct', fields: within(() => tokens.separated(field)) };
  } else type = primitive(tokens);
  while (tokens.accept('[', ']')) type = listOf(type);
  return type;
}
