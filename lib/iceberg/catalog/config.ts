import { z } from 'zod';
import { readConfigFile } from '../../base/config-file.js';
import { Refusal } from '../../base/errors.js';
import type { Properties } from '../format/metadata.js';

export interface CatalogConfig {
  readonly file: string;
  readonly defaultCatalog?: string;
  readonly catalogs: ReadonlyMap<string, Properties>;
  /** Keys at the top level that mean nothing to us. */
  readonly strayKeys: readonly string[];
}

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
const TOP_LEVEL_KEY =
  /^(default-catalog|catalog|notify|max-workers|legacy-current-snapshot-id|downcast-ns-timestamp.*)$/;

export async function readCatalogConfig(): Promise<CatalogConfig> {
  const { file, content } = await readConfigFile();
  const parsed = layout.safeParse(content);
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
