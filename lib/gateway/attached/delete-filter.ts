// Makes a delete's filter mean what the same text means in a WHERE on the view, in the caller's session.
//
// The filter language is a part of SQL, but has rules of its own: a time without a zone is UTC, text is ordered by its
// bytes, a cast is ignored, and a value takes its column's type. Where the server would read the text otherwise, it is
// written anew, or refused. A test passes only in a form that is known to agree.
import { Refusal } from '../../base/errors.js';
import { parseFilter } from '../../iceberg/expression/bind.js';
import { termsOf } from '../../iceberg/expression/predicate.js';
import { parseSyntax, type ColumnSyntax, type Operand, type Syntax } from '../../iceberg/expression/syntax.js';
import { Tokens, type Token } from '../../iceberg/expression/tokens.js';
import { resolveColumn, type Schema } from '../../iceberg/format/schema.js';
import { isPrimitive, kindOf } from '../../iceberg/format/types.js';
import { refuseUnreadableTypes } from '../../iceberg/scan/view.js';
import type { FilterSettings } from './deleting.js';

/** A string or a number in the filter. */
interface Constant {
  /** Its place among the tokens. */
  readonly at: number;
  readonly text: string;
  readonly isNumber: boolean;
  /** The words of its casts, in lower case. Empty if it has none. */
  readonly cast: string;
  /** The places of the tokens that spell those. */
  readonly castPlaces: readonly number[];
}

const DATE = String.raw`\d{4}-\d\d?-\d\d?`;
const TIME = String.raw`\d\d?:\d\d(:\d\d(\.\d{1,6})?)?`;
const ZONE = String.raw` ?(Z|UTC|[+-]\d\d?(:?\d\d)?)`;
const ONLY_DATE = new RegExp(`^${DATE}$`);
const ONLY_TIME = new RegExp(`^${TIME}$`);
const WITHOUT_ZONE = new RegExp(`^${DATE}([T ]${TIME})?$`);
const WITH_ZONE = new RegExp(`^${DATE}[T ]${TIME}${ZONE}$`);

const TIMESTAMP_CAST = /^(timestamp( without time zone)?)?$/;
const TIMESTAMPTZ_CAST = /^(timestamptz|timestamp with time zone)?$/;
const EXACT_CAST = /^((small|big)?int|int(eger|[248])|numeric|decimal)?$/;

const isDate = ({ text, cast }: Constant): boolean =>
  ONLY_DATE.test(text) && (cast === 'date' || TIMESTAMP_CAST.test(cast));
const isLocalTime = (value: Constant): boolean =>
  isDate(value) || (WITHOUT_ZONE.test(value.text) && TIMESTAMP_CAST.test(value.cast));

function isReal({ text, isNumber, cast }: Constant): boolean {
  if (/^(real|float4)$/.test(cast) || (!isNumber && cast === '')) return true;
  // The server compares a real with a bare number as two doubles.
  return EXACT_CAST.test(cast) && Math.fround(Number(text)) === Number(text);
}

interface Rule {
  readonly agrees: (value: Constant) => boolean;
  /** How to write a value that does. */
  readonly advice: string;
}

const castTo = (casts: RegExp): Rule => ({ agrees: ({ cast }) => casts.test(cast), advice: 'without a cast' });
const BYTES: Rule = {
  agrees: ({ text, cast }) => /^(bytea|x)?$/.test(cast) && (text.startsWith('\\x') || !text.includes('\\')),
  advice: String.raw`as '\x0aff'`,
};

/** By the kind of the column. */
const RULES: Partial<Record<string, Rule>> = {
  boolean: castTo(/^(bool(ean)?)?$/),
  int: castTo(EXACT_CAST),
  long: castTo(EXACT_CAST),
  decimal: castTo(EXACT_CAST),
  float: { agrees: isReal, advice: "in quotes, as '0.1'" },
  double: {
    agrees: ({ cast }) => EXACT_CAST.test(cast) || /^(float8?|double precision)$/.test(cast),
    advice: 'without a cast',
  },
  string: castTo(/^(text|varchar)?$/),
  uuid: castTo(/^(uuid)?$/),
  binary: BYTES,
  fixed: BYTES,
  date: { agrees: isDate, advice: "as '2024-03-01'" },
  time: {
    agrees: ({ text, cast }) => ONLY_TIME.test(text) && /^(time( without time zone)?)?$/.test(cast),
    advice: "as '13:30:00.123456'",
  },
  timestamp: { agrees: isLocalTime, advice: "as '2024-03-01 13:30:00.123456'" },
  timestamptz: {
    agrees: (value) =>
      isLocalTime(value) ||
      (TIMESTAMPTZ_CAST.test(value.cast) && (WITHOUT_ZONE.test(value.text) || WITH_ZONE.test(value.text))),
    advice: "as '2024-03-01 13:30:00.123456+02'",
  },
};

/** What stands between two operands. */
const SEPARATOR = /^(and|or|not|in|is|distinct|from|between|i?like|[<>=!,]+)$/i;
/** The server takes these for functions, even if a column has the name. */
const SPECIAL_NAME = /^(user|session_user|localtime|current_(user|role|catalog|schema|time))$/i;
const UTC = /^(Etc\/)?(UTC|UCT|GMT([+-]?0)?|Zulu|Universal)$/i;

function tokensOf(filter: string, { fields }: Schema): Token[] {
  const reader = new Tokens(filter, 'the filter');
  const tokens: Token[] = [];
  while (reader.peek().kind !== 'end') tokens.push(reader.next());
  return tokens.map((token) => {
    if (token.kind !== 'word') return token;
    if (SPECIAL_NAME.test(token.text))
      throw new Refusal(`In SQL, ${token.text} is not a column. Write a column of that name in double quotes.`);
    const folded = token.text.replace(/[A-Z]/g, (letter) => letter.toLowerCase());
    return fields.some(({ name }) => name === folded) ? { ...token, text: folded } : token;
  });
}

/** An operand's words and `::`, and the brackets of its calls. Other brackets belong to what is around it. */
function castPlacesIn(tokens: readonly Token[], operand: readonly number[]): number[] {
  const places: number[] = [];
  let depth = 0;
  for (const at of operand) {
    const { kind, text } = tokens[at]!;
    const isSymbol = (symbol: string): boolean => kind === 'symbol' && text === symbol;
    const opens = isSymbol('(') && places.at(-1) === at - 1;
    const closes = isSymbol(')') && depth > 0;
    depth += Number(opens) - Number(closes);
    if (kind === 'word' || isSymbol('::') || opens || closes) places.push(at);
  }
  return places;
}

/** By their places. The syntax tree has forgotten the casts, so they are read from the words around each. */
function constantsOf(tokens: readonly Token[]): Map<number, Constant> {
  const operands: number[][] = [[]];
  for (const [at, { kind, text }] of tokens.entries()) {
    if ((kind === 'word' || kind === 'symbol') && SEPARATOR.test(text)) operands.push([]);
    else operands.at(-1)!.push(at);
  }
  const constants = new Map<number, Constant>();
  for (const places of operands) {
    const words = places.flatMap((at) => (tokens[at]!.kind === 'word' ? tokens[at]!.text.toLowerCase() : []));
    const cast = words.filter((word) => word !== 'cast' && word !== 'as').join(' ');
    const castPlaces = castPlacesIn(tokens, places);
    for (const at of places) {
      const { kind, text } = tokens[at]!;
      if (kind === 'string' || kind === 'number')
        constants.set(at, { at, text, isNumber: kind === 'number', cast, castPlaces });
    }
  }
  return constants;
}

function written({ kind, text }: Token): string {
  if (kind === 'string') return `'${text.replaceAll("'", "''")}'`;
  return kind === 'name' ? `"${text.replaceAll('"', '""')}"` : text;
}

/** The filter, with other texts for some of its tokens. */
const textWith = (tokens: readonly Token[], texts: ReadonlyMap<number, string>): string =>
  tokens.map((token, at) => written({ ...token, text: texts.get(at) ?? token.text })).join(' ');

/** Returns the constants that are times in the session's zone. Each constant of `syntax` has its place for its text. */
function checkTests(
  syntax: Syntax,
  constants: ReadonlyMap<number, Constant>,
  schema: Schema,
  settings: FilterSettings,
): Constant[] {
  const isUtf8 = settings.encoding === 'UTF8';
  const localTimes: Constant[] = [];
  const constantOf = (operand: Operand): Constant | undefined =>
    operand.kind === 'column' ? undefined : constants.get(Math.abs(Number(operand.text)));

  function kindOfColumn({ names, asDate }: ColumnSyntax): string {
    const { type } = resolveColumn(schema, names).at(-1)!;
    const kind = isPrimitive(type) ? kindOf(type).replace('_ns', '') : type.type;
    if (asDate && kind === 'timestamptz' && !UTC.test(settings.timeZone)) {
      throw new Refusal(
        `The filter takes the date of ${names.join('.')} in UTC, and the session's zone is ${settings.timeZone}. ` +
          `Compare the column with the start and the end of the day.`,
      );
    }
    return asDate ? 'date' : kind;
  }

  function checkComparison(left: Operand, right: Operand, isOrder: boolean): void {
    const [column, other] = left.kind === 'column' ? [left, right] : [right, left];
    if (column.kind !== 'column') {
      const isPlain = (value?: Constant): boolean =>
        !value || (value.isNumber && !value.cast && /^\d{1,15}$/.test(value.text));
      if (isPlain(constantOf(left)) && isPlain(constantOf(right))) return;
      throw new Refusal('The filter compares two values. Compare a column with a value.');
    }
    const name = column.names.join('.');
    const kind = kindOfColumn(column);
    if (kind === 'string' && isOrder && !(isUtf8 && /^(C|POSIX)$/.test(settings.collation))) {
      throw new Refusal(
        `The filter would order ${name} by its bytes, and this database orders text by ${settings.collation}, in ${settings.encoding}. ` +
          'Use =, IN or LIKE.',
      );
    }
    const value = constantOf(other);
    const rule = RULES[kind];
    if (!value || !rule) return;
    if (!rule.agrees(value))
      throw new Refusal(
        `SQL could compare ${name} with ${value.text} otherwise than the filter. Write the value ${rule.advice}.`,
      );
    if (kind === 'timestamptz' && WITHOUT_ZONE.test(value.text)) localTimes.push(value);
  }

  function check(node: Syntax): void {
    if ('operands' in node) node.operands.forEach(check);
    else if ('operand' in node) check(node.operand);
    else if ('list' in node) for (const item of node.list) checkComparison(node.left, item, false);
    else if ('right' in node) checkComparison(node.left, node.right, node.op !== 'eq' && node.op !== 'ne');
    else if (node.op === 'ilike')
      throw new Refusal("ILIKE follows the database's locale, which the filter cannot. Use LIKE or IN.");
    else if (node.op === 'like' && !isUtf8 && constants.get(Number(node.pattern))!.text.includes('_'))
      throw new Refusal(
        `In the encoding ${settings.encoding}, LIKE may count characters otherwise than the filter. Do without _.`,
      );
  }

  check(syntax);
  return localTimes;
}

function checkSpelling(filter: string, constants: Iterable<Constant>, { hasStandardStrings }: FilterSettings): void {
  if (!hasStandardStrings && [...constants].some(({ text }) => text.includes('\\')))
    throw new Refusal('A backslash in the filter is not an escape. Set standard_conforming_strings to on.');
  const comments = filter.match(/'[^']*'|"[^"]*"|--.*|\/\*[^]*?\*\//g)?.filter((part) => part.startsWith('/*'));
  if (comments?.some((comment) => comment.includes('/*', 2)))
    throw new Refusal('The filter has a comment within a comment. Take it out.');
}

/**
 * Returns a filter that needs no settings. `schema` has the view's names, and `inUtc` reads times as the session would.
 * Throws Refusal.
 */
export async function filterAsInSql(
  filter: string,
  schema: Schema,
  settings: FilterSettings,
  inUtc: (times: readonly string[]) => Promise<string[]>,
): Promise<string> {
  refuseUnreadableTypes(schema, termsOf(parseFilter(filter, schema)));
  const tokens = tokensOf(filter, schema);
  const constants = constantsOf(tokens);
  checkSpelling(filter, constants.values(), settings);
  const places = new Map(Array.from(constants.keys(), (at) => [at, String(at)]));
  const localTimes = checkTests(parseSyntax(textWith(tokens, places)), constants, schema, settings);

  const times = localTimes.length === 0 ? [] : await inUtc(localTimes.map(({ text }) => text));
  const texts = new Map<number, string>();
  for (const [index, { at, castPlaces }] of localTimes.entries()) {
    texts.set(at, `${times[index]}Z`);
    // A cast to date would cut off the hour at which the day begins.
    for (const place of castPlaces) texts.set(place, '');
  }
  const result = textWith(tokens, texts);
  parseFilter(result, schema);
  return result;
}
