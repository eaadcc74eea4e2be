// Names a catalog without opening it. A command that only starts a workflow loads no catalog's client.
import { resolve } from 'node:path';
import { Refusal } from '../../base/errors.js';
import { schemeOf } from '../storage/storage.js';
import { readCatalogConfig } from './config.js';

/** What a person gives to name a catalog. It holds no secret, so it may be a workflow's input. */
export interface CatalogChoice {
  /** A name in the config file, a URL or a folder. Default: GGFLOW_CATALOG, then the config file's default. */
  readonly catalog?: string;
  /** Default, for the catalog of GGFLOW_CATALOG: GGFLOW_WAREHOUSE. */
  readonly warehouse?: string;
}

export const isUrl = (text: string): boolean => /^(jdbc:)?[a-z][\w+.-]*:\//i.test(text);
const isPath = (text: string): boolean => /^(\/|\.\.?(\/|$))/.test(text);
export const asUrl = (text: string): string => (isPath(text) ? `file://${resolve(text)}` : text);

/** The error leaves the URL out, as it would show the secret. */
export function refuseSecretIn(url: string, what: string): void {
  // An unescaped password may hold a slash, so anything between a colon in the authority and a later @ counts.
  const inUserInfo = schemeOf(url.replace(/^jdbc:/, '')) !== 'file' && /^[^/]*\/\/[^/]*:.*@/s.test(url);
  if (inUserInfo || /[?&;][\w.-]*(password|secret|token|credential)[\w.-]*=/i.test(url))
    throw new Refusal(
      `${what} holds a password, which would show in process lists and workflow history. ` +
        "Put it in ~/.pgpass, or under a key of its own in the catalog's config file.",
    );
}

/** Fills in the default and makes folders absolute, so that the choice means the same to a worker. */
export async function resolveCatalogChoice(choice: CatalogChoice): Promise<CatalogChoice & { catalog: string }> {
  let catalog = choice.catalog || process.env.GGFLOW_CATALOG;
  if (!catalog) {
    const { file, defaultCatalog, catalogs } = await readCatalogConfig();
    const names = [...catalogs.keys()];
    catalog = defaultCatalog || (names.length === 1 ? names[0] : names.find((name) => name === 'default'));
    if (!catalog)
      throw new Refusal(`No catalog was named. Give --catalog a URL or a name, or set a default in ${file}.`);
  }
  refuseSecretIn(catalog, 'The catalog URL');
  const warehouse = choice.warehouse || (catalog === process.env.GGFLOW_CATALOG && process.env.GGFLOW_WAREHOUSE);
  if (!warehouse) return { catalog: asUrl(catalog) };
  refuseSecretIn(warehouse, 'The warehouse URL');
  const uri = isUrl(catalog) || isPath(catalog) ? catalog : (await readCatalogConfig()).catalogs.get(catalog)?.uri;
  // To a Hive Metastore, a bare path is on its own file system.
  const isRemote = schemeOf(uri ?? '') === 'thrift' && warehouse.startsWith('/');
  return { catalog: asUrl(catalog), warehouse: isRemote ? warehouse : asUrl(warehouse) };
}
