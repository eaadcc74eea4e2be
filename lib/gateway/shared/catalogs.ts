// The catalogs that a gateway serves. A request only picks among them: nothing that it names is ever opened.
import { Refusal } from '../../base/errors.js';
import { parseTableName } from '../../iceberg/catalog/catalog.js';
import { readCatalogConfig } from '../../iceberg/catalog/config.js';
import { resolveCatalogChoice, type CatalogChoice } from '../../iceberg/catalog/choice.js';
import { catalogProperties, withCatalog } from '../../iceberg/catalog/open.js';
import type { Table } from '../../iceberg/table/table.js';
import { Rejection } from '../http/rejection.js';

export interface ServedCatalog {
  readonly choice: CatalogChoice & { readonly catalog: string };
  readonly uri: string;
  readonly warehouse?: string;
}

/** Without names: GGFLOW_CATALOG, and every catalog of the config file. */
export async function servedCatalogs(names: readonly string[], warehouse?: string): Promise<ServedCatalog[]> {
  const configured = async () => [process.env.GGFLOW_CATALOG || [], ...(await readCatalogConfig()).catalogs.keys()];
  const all = new Set(names.length > 0 ? names : (await configured()).flat());
  if (all.size === 0) throw new Refusal('The gateway has no catalog to serve. Give --catalog a URL or a name.');
  if (warehouse && all.size > 1)
    throw new Refusal('--warehouse goes with one --catalog. Describe several catalogs in the config file.');
  return Promise.all(
    [...all].map(async (catalog) => {
      const choice = await resolveCatalogChoice({ catalog, warehouse });
      const { properties } = await catalogProperties(choice);
      return { choice, uri: properties.uri ?? properties.warehouse ?? '', warehouse: properties.warehouse };
    }),
  );
}

const plain = (location: string): string =>
  location
    .trim()
    .replace(/^(?:jdbc:)?postgres(?:ql)?(?:\+\w+)?:/, 'postgresql:')
    .replace(/^file:\/+/, '/')
    .replace(/^s3[an]:/, 's3:')
    .replace(/(?<!\/)\/+$/, '');

/** `catalog` is a name or a URL, and may be left out where only one is served. */
export function pickCatalog(served: readonly ServedCatalog[], { catalog, warehouse }: CatalogChoice): CatalogChoice {
  const named = served.filter(({ choice }) => choice.catalog === catalog);
  const atUri = served.filter(({ uri }) => catalog === undefined || plain(uri) === plain(catalog));
  const candidates = named.length > 0 ? named : atUri;
  const exact = candidates.filter((each) => warehouse && plain(each.warehouse ?? '') === plain(warehouse));
  // To a REST server, another warehouse is another catalog. Elsewhere it only says where new tables go.
  const fitting = exact.length > 0 ? exact : candidates.filter(({ uri }) => !warehouse || !/^https?:/i.test(uri));
  if (fitting.length === 1 || exact.length > 0) return fitting[0]!.choice;
  if (fitting.length > 1) throw new Refusal("Several catalogs fit. Name one with the table's option catalog.");
  throw new Rejection(
    403,
    'The gateway does not serve this catalog. Add it to the --catalog flags of "ggflow gateway".',
  );
}

export const loadTable = (catalog: CatalogChoice, label: string): Promise<Table> =>
  withCatalog(catalog, (opened) => opened.loadTable(parseTableName(label)));
