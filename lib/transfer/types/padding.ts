// A char(n) is written as the server's cast to text gives it, without the spaces that pad it.
import type { SqlType } from '../../postgres/types.js';

export function withoutPadding(text: string): string {
  let end = text.length;
  while (text[end - 1] === ' ') end--;
  return text.slice(0, end);
}

/**
 * No text from `bound` upwards is less than this once its padding is gone. None up to `bound` reaches this followed by
 * "!", however it is padded. A control character sorts before a space, so the bound is cut there.
 */
export const stemOf = (bound: string): string => withoutPadding(/^[ -\u{10ffff}]*/u.exec(bound)![0]);

/** The type to read a column as. A request that 0.1.0 began goes on with padded values. */
export function sentTypeOf(type: SqlType, ticket: { readonly trimsChars?: boolean }): SqlType {
  if (type.element) return { ...type, element: sentTypeOf(type.element, ticket) };
  return type.builtin === 'bpchar' && !ticket.trimsChars ? { ...type, builtin: 'text' } : type;
}
