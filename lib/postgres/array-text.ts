export type Nested = string | null | Nested[];

/** The elements of an array as the server prints it. Undefined for other text, and for bounds that do not start at 1. */
export function parseArrayText(text: string, delimiter = ','): Nested[] | undefined {
  let at = 0;

  function quoted(): string | undefined {
    const start = ++at;
    while (at < text.length && text[at] !== '"') at += text[at] === '\\' ? 2 : 1;
    return at < text.length ? text.slice(start, at++).replace(/\\(.)/gs, '$1') : undefined;
  }

  function bare(): string | null {
    const start = at;
    while (at < text.length && text[at] !== delimiter && text[at] !== '}') at++;
    const word = text.slice(start, at);
    return word === 'NULL' ? null : word;
  }

  function element(): Nested | undefined {
    if (text[at] === '{') return array();
    return text[at] === '"' ? quoted() : bare();
  }
  function array(): Nested[] | undefined {
    const items: Nested[] = [];
    if (text[at++] !== '{') return undefined;
    if (text[at] === '}') {
      at++;
      return items;
    }
    for (;;) {
      const item = element();
      if (item === undefined) return undefined;
      items.push(item);
      const next = text[at++];
      if (next !== delimiter) return next === '}' ? items : undefined;
    }
  }

  const items = array();
  return at === text.length ? items : undefined;
}
