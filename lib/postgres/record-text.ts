/** The attributes of a composite value as the server prints it. Nothing at all is a null. Undefined for other text. */
export function parseRecordText(text: string): (string | null)[] | undefined {
  if (text[0] !== '(') return undefined;
  const attributes = [];
  for (let at = 1; at < text.length;) {
    const start = at;
    const isQuoted = text[at] === '"';
    if (isQuoted) {
      for (at++; at < text.length && (text[at] !== '"' || text[at + 1] === '"'); at++)
        if ('"\\'.includes(text[at]!)) at++;
      attributes.push(text.slice(start + 1, at++).replace(/["\\](.)/gs, '$1'));
    } else {
      while (at < text.length && text[at] !== ',' && text[at] !== ')') at++;
      attributes.push(text.slice(start, at) || null);
    }
    const next = text[at++];
    if (next !== ',') return next === ')' && at === text.length ? attributes : undefined;
  }
  return undefined;
}
