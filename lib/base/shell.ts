export const shellQuote = (text: string): string => `'${text.replaceAll("'", `'\\''`)}'`;

/** A command for a person to copy, with quotes only where the shell needs them. */
export const commandLine = (words: readonly string[]): string =>
  words.map((word) => (/^[\w./:@-]+$/.test(word) ? word : shellQuote(word))).join(' ');
