import { Refusal } from '../../base/errors.js';

export interface Token {
  /** A `word` is a keyword or a bare name. A `name` was in double quotes. */
  readonly kind: 'word' | 'name' | 'string' | 'number' | 'symbol' | 'end';
  readonly text: string;
  readonly at: number;
}

const QUOTES = new Map([
  ['string', "'"],
  ['name', '"'],
]);

const PATTERNS = [
  ['string', /'(?:[^']|'')*'/y],
  ['name', /"(?:[^"]|"")+"/y],
  ['number', /(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?(?![\p{L}\d_])/iuy],
  ['word', /[\p{L}_][\p{L}\p{M}\d_$]*/uy],
  ['symbol', /<=|>=|<>|!=|==|::|[<>=(),.:[\]+*-]/y],
] as const;

const BLANK = /(?:\s|--.*|\/\*[^]*?\*\/)*/y;

function matchAt(pattern: RegExp, text: string, at: number): string | undefined {
  pattern.lastIndex = at;
  return pattern.exec(text)?.[0];
}

/** Reads SQL text a token at a time. `subject` names the text in errors. */
export class Tokens {
  private readonly tokens: Token[] = [];
  private position = 0;

  constructor(
    private readonly sql: string,
    private readonly subject: string,
  ) {
    for (let at = 0; (at += matchAt(BLANK, sql, at)!.length) < sql.length;) {
      const found = PATTERNS.find(([, pattern]) => matchAt(pattern, sql, at));
      if (!found) throw this.refusal(/['"]/.test(sql[at]!) ? 'a closing quote' : 'a name, a value or a comparison', at);
      const kind = found[0];
      const written = matchAt(found[1], sql, at)!;
      const quote = QUOTES.get(kind);
      this.tokens.push({ kind, text: quote ? written.slice(1, -1).replaceAll(quote + quote, quote) : written, at });
      at += written.length;
    }
  }

  peek(ahead = 0): Token {
    return this.tokens[this.position + ahead] ?? { kind: 'end', text: '', at: this.sql.length };
  }

  next(): Token {
    const token = this.peek();
    this.position++;
    return token;
  }

  /** Whether these keywords, in lower case, or symbols come next. */
  sees(...texts: string[]): boolean {
    return texts.every((text, ahead) => {
      const token = this.peek(ahead);
      return (token.kind === 'word' || token.kind === 'symbol') && token.text.toLowerCase() === text;
    });
  }

  accept(...texts: string[]): boolean {
    if (!this.sees(...texts)) return false;
    this.position += texts.length;
    return true;
  }

  expect(text: string): void {
    if (!this.accept(text)) throw this.refusal(text.toUpperCase());
  }

  expectEnd(otherwise: string): void {
    if (this.peek().kind !== 'end') throw this.refusal(otherwise);
  }

  /** A name, bare or in double quotes. */
  name(): string {
    if (!['word', 'name'].includes(this.peek().kind)) throw this.refusal('a column name');
    return this.next().text;
  }

  /** A column, or a field of a struct column. */
  dottedName(): string[] {
    const names = [this.name()];
    while (this.accept('.')) names.push(this.name());
    return names;
  }

  separated<Item>(item: () => Item): Item[] {
    const items = [item()];
    while (this.accept(',')) items.push(item());
    return items;
  }

  refusal(expected: string, at = this.peek().at): Refusal {
    const place =
      at < this.sql.length ? `character ${at + 1} (${this.sql.slice(at, at + 24).split('\n')[0]})` : 'its end';
    return new Refusal(`Cannot read ${this.subject}: expected ${expected} at ${place}.`);
  }
}
