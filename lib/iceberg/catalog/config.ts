import { existsSync } from 'node:fs';
import { homedir } from 'node:os';
import { join, resolve } from 'node:path';
import { LineCounter, parseDocument, visit, type ErrorCode } from 'yaml';
import { z } from 'zod';
import { Refusal } from '../../base/errors.js';
import { readInputFile } from '../../base/text-files.js';
import type { Properties } from '../format/metadata.js';

export interface CatalogConfig {
  readonly file: string;
  readonly defaultCatalog?: string;
  readonly catalogs: ReadonlyMap<string, Properties>;
  /** Keys at the top level that mean nothing to us. */
  readonly strayKeys: readonly string[];
}

const configFile = (): string =>
  resolve(process.env.GGFLOW_CONFIG || join(process.env.GGFLOW_HOME || join(homedir(), '.ggflow'), 'config.yaml'));

// The layout of PyIceberg's file, so that one can serve both.
const layout = z.looseObject({
  'default-catalog': z.string().optional(),
  catalog: z.record(z.string(), z.record(z.string(), z.unknown())).optional(),
});

/** `s3: {endpoint: x}` is the same as `s3.endpoint: x`. */
const flatten = (node: object, prefix = ''): [string, string][] =>
  Object.entries(node).flatMap(([key, value]: [string, unknown]) =>
    typeof value === 'string' ? [[prefix + key, value]] : flatten(value ?? {}, `${prefix}${key}.`),
  );

/** PyIceberg's own settings stand beside ours. */
const TOP_LEVEL_KEY = /^(default-catalog|catalog|max-workers|legacy-current-snapshot-id|downcast-ns-timestamp.*)$/;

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

export async function readCatalogConfig(): Promise<CatalogConfig> {
  const file = configFile();
  if (!process.env.GGFLOW_CONFIG && !existsSync(file)) return { file, catalogs: new Map(), strayKeys: [] };
  const parsed = layout.safeParse(parseYaml(await readInputFile(file), file) || {});
  if (!parsed.success) {
    const where = parsed.error.issues[0]!.path.join('.') || 'its top level';
    throw new Refusal(`${file} is wrong at ${where}. Under "catalog:", give each name its "uri:" and other keys.`);
  }
  const entries = Object.entries(parsed.data.catalog ?? {});
  return {
    file,
    defaultCatalog: parsed.data['default-catalog'],
    catalogs: new Map(entries.map(([name, node]) => [name, Object.fromEntries(flatten(node))])),
    strayKeys: Object.keys(parsed.data).filter((key) => !TOP_LEVEL_KEY.test(key)),
  };
}
