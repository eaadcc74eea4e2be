// The config file, as YAML in which every value is text. No message quotes it, since it holds secrets.
import { existsSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { LineCounter, parseDocument, visit, type ErrorCode } from 'yaml';
import { Refusal } from './errors.js';
import { ggflowHome } from './programs.js';
import { readInputFile } from './text-files.js';

const QUOTE_IT = 'Put it in quotes';

/** The parser's own messages may quote a password. */
const CAUSES: Partial<Record<ErrorCode, string>> = {
  BAD_DQ_ESCAPE: 'a backslash in double quotes starts no escape. Use single quotes',
  BAD_INDENT: 'it is not indented like the lines beside it, or a bracket is not closed',
  BAD_SCALAR_START: `a value starts with a character that YAML reserves. ${QUOTE_IT}`,
  BLOCK_AS_IMPLICIT_KEY: 'a value holds a colon and a space, or the next line is indented too far',
  DUPLICATE_KEY: 'this key was given before. Remove one of the two',
  MISSING_CHAR: 'a closing quote or bracket, or the colon and space after a key, is missing',
  MULTILINE_IMPLICIT_KEY: 'a key has no colon and space after it',
  MULTIPLE_DOCS: 'a second document starts. Remove the ---',
  TAB_AS_INDENT: 'it is indented with a tab. Use spaces',
  TAG_RESOLVE_FAILED: `a value starts with !, which YAML reads as a tag. ${QUOTE_IT}`,
};

function parseYaml(text: string, file: string): unknown {
  const lineCounter = new LineCounter();
  const invalid = (offset: number, cause = `it has a character that cannot stand there. ${QUOTE_IT}`): Refusal =>
    new Refusal(`${file} is not valid YAML at line ${lineCounter.linePos(offset).line}: ${cause}.`);
  // Every value stays text, so a password of digits keeps its zeros.
  const document = parseDocument(text, { schema: 'failsafe', merge: true, prettyErrors: false, lineCounter });
  const error = document.errors[0] ?? document.warnings.find(({ code }) => code === 'TAG_RESOLVE_FAILED');
  if (error) throw invalid(error.pos[0], CAUSES[error.code]);
  visit(document, {
    Alias(_key, alias) {
      if (!alias.resolve(document))
        throw invalid(alias.range![0], `a value starts with *, which YAML reads as an alias. ${QUOTE_IT}`);
    },
  });
  try {
    return document.toJS();
  } catch {
    throw new Refusal(`${file} has too many aliases, or a << that is not given keys. Write the keys out.`);
  }
}

/** Only a file that GGFLOW_CONFIG names must exist. */
export async function readConfigFile(): Promise<{ file: string; content: unknown }> {
  const file = resolve(process.env.GGFLOW_CONFIG || join(ggflowHome(), 'config.yaml'));
  if (!process.env.GGFLOW_CONFIG && !existsSync(file)) return { file, content: {} };
  return { file, content: parseYaml(await readInputFile(file), file) || {} };
}
