import { existsSync } from 'node:fs';
import { homedir } from 'node:os';
import { join, resolve } from 'node:path';
import { LineCounter, parseDocument } from 'yaml';
import { z } from 'zod';
import { Refusal } from '../../errors.js';
import { readInputFile } from '../../input-files.js';
import type { Properties } from '../format/metadata.js';

export interface CatalogConfig {
  readonly file: string;
  readonly defaultCatalog?: string;
  readonly catalogs: ReadonlyMap<string, Properties>;
}

const configFile = (): string =>
  resolve(process.env.GGFLOW_CONFIG || join(process.env.GGFLOW_HOME || join(homedir(), '.ggflow'), 'config.yaml'));

// The layout of PyIceberg's file, so that one can serve both. Other top-level keys are left for other uses.
const layout = z.looseObject({
  'default-catalog': z.string().optional(),
  catalog: z.record(z.string(), z.record(z.string(), z.unknown())).optional(),
});

/** `s3: {endpoint: x}` is the same as `s3.endpoint: x`. */
const flatten = (node: object, prefix = ''): [string, string][] =>
  Object.entries(node).flatMap(([key, value]: [string, unknown]) =>
    typeof value === 'string' ? [[prefix + key, value]] : flatten(value ?? {}, `${prefix}${key}.`),
  );

export async function readCatalogConfig(): Promise<CatalogConfig> {
  const file = configFile();
  if (!process.env.GGFLOW_CONFIG && !existsSync(file)) return { file, catalogs: new Map() };
  const lineCounter = new LineCounter();
  // Every value stays text, so a password of digits keeps its zeros. Errors quote no line, which could hold one.
  const document = parseDocument(await readInputFile(file), { schema: 'failsafe', prettyErrors: false, lineCounter });
  const [error] = document.errors;
  if (error)
    throw new Refusal(`${file} is not valid YAML at line ${lineCounter.linePos(error.pos[0]).line} (${error.code}).`);
  let content: unknown;
  try {
    content = document.toJS();
  } catch {
    throw new Refusal(`${file} has a value that starts with *, which YAML reads as an alias. Put it in quotes.`);
  }
  const parsed = layout.safeParse(content || {});
  if (!parsed.success) {
    const where = parsed.error.issues[0]!.path.join('.') || 'its top level';
    throw new Refusal(`${file} is wrong at ${where}. Under "catalog:", give each name its "uri:" and other keys.`);
  }
  const entries = Object.entries(parsed.data.catalog ?? {});
  const catalogs = new Map(entries.map(([name, node]) => [name, Object.fromEntries(flatten(node))]));
  return { file, defaultCatalog: parsed.data['default-catalog'], catalogs };
}
