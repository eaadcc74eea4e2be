import { Refusal } from '../../base/errors.js';
import { whileWaiting } from '../../base/progress.js';
import type { Properties } from '../format/metadata.js';
import { isStorageScheme } from '../storage/open.js';
import { schemeOf } from '../storage/storage.js';
import type { Catalog } from './catalog.js';
import { asUrl, isUrl, refuseSecretIn, resolveCatalogChoice, type CatalogChoice } from './choice.js';
import { readCatalogConfig } from './config.js';
import { hadoopCatalog } from './hadoop.js';
import { hiveCatalog } from './hive/catalog.js';
import { declaredType, type CatalogType } from './java-classes.js';
import { jdbcCatalog } from './jdbc.js';
import { checkKeys, reportUnknownKeys, type Warn } from './keys.js';
import { restCatalog } from './rest.js';

type Opener = (label: string, uri: string, properties: Properties, warn: Warn) => Catalog | Promise<Catalog>;

const OPENERS: Record<CatalogType, Opener> = {
  hadoop: hadoopCatalog,
  hive: hiveCatalog,
  jdbc: jdbcCatalog,
  rest: restCatalog,
};

const SERVICES = new Map<string, CatalogType>([
  ['postgresql', 'jdbc'],
  ['postgres', 'jdbc'],
  ['http', 'rest'],
  ['https', 'rest'],
  ['thrift', 'hive'],
]);

/** For a job's later steps, whose first has said it all. */
const QUIET: Warn = () => undefined;

/** The catalog's `uri` or `warehouse`, and its other properties, secrets among them. */
export async function catalogProperties(
  choice: CatalogChoice,
  warn = QUIET,
): Promise<{ label: string; properties: Properties }> {
  const { catalog: label, warehouse } = await resolveCatalogChoice(choice);
  const override: Properties = warehouse ? { warehouse } : {};
  if (isUrl(label)) return { label, properties: { uri: label, ...override } };
  const { file, catalogs, strayKeys } = await readCatalogConfig();
  reportUnknownKeys(strayKeys, `the top level of ${file}`, warn);
  const configured = catalogs.get(label);
  if (!configured) {
    const known = catalogs.size ? `It has: ${[...catalogs.keys()].join(', ')}.` : 'Add it there, or give a URL.';
    throw new Refusal(`There is no catalog named "${label}" in ${file}. ${known}`);
  }
  refuseSecretIn(configured.uri ?? '', `The uri of the catalog ${label} in ${file}`);
  return { label, properties: { 'catalog-name': label, ...configured, ...override } };
}

/** The kind of catalog that is at a URL. */
function catalogTypeAt(uri: string): CatalogType {
  // Java writes jdbc:postgresql://, and PyIceberg postgresql+psycopg2://.
  const scheme = schemeOf(uri.replace(/^jdbc:/, '')).replace(/\+.*/, '');
  const type = isStorageScheme(scheme) ? 'hadoop' : SERVICES.get(scheme);
  if (!type)
    throw new Refusal(
      `Catalogs at ${scheme}:// are not supported. ` +
        'Use file://, s3://, hdfs://, webhdfs://, thrift://, postgresql:// or http(s)://.',
    );
  if (type === 'rest' && !URL.canParse(uri)) throw new Refusal(`The catalog's ${scheme}:// URL is malformed.`);
  return type;
}

/** The settings of a catalog that is named only for the sake of its storage. */
export async function storageProperties(choice: CatalogChoice, warn: Warn): Promise<Properties> {
  const { label, properties } = await catalogProperties(choice, warn);
  checkKeys(label, properties, undefined, warn);
  return properties;
}

function withVisibleWaits(catalog: Catalog): Catalog {
  const waiting = <Result>(call: Promise<Result>) => whileWaiting(`the catalog ${catalog.label}`, call);
  const { commitTogether } = catalog;
  return {
    ...catalog,
    commitTogether: commitTogether && ((commits) => waiting(commitTogether(commits))),
    loadTable: (name) => waiting(catalog.loadTable(name)),
    commit: (name, requirements, updates) => waiting(catalog.commit(name, requirements, updates)),
  };
}

export async function openCatalog(choice: CatalogChoice, warn = QUIET): Promise<Catalog> {
  const { label, properties } = await catalogProperties(choice, warn);
  const declared = declaredType(properties);
  // Java's HadoopCatalog has no use for a `uri`.
  const uri = asUrl((declared === 'hadoop' && properties.warehouse) || (properties.uri ?? properties.warehouse ?? ''));
  if (!isUrl(uri)) throw new Refusal(`The catalog ${label} has no URL. Give it a "uri:" in the config file.`);
  const type = catalogTypeAt(uri);
  if (declared && declared !== type)
    throw new Refusal(
      `The catalog ${label} is said to be a ${declared} catalog, but has the URL of a ${type} catalog. Correct its uri.`,
    );
  checkKeys(label, properties, type, warn);
  const opening = Promise.resolve(OPENERS[type](label, uri, properties, warn));
  return withVisibleWaits(await whileWaiting(`the catalog ${label}`, opening));
}

export async function withCatalog<Result>(
  choice: CatalogChoice,
  work: (catalog: Catalog) => Promise<Result>,
  warn = QUIET,
): Promise<Result> {
  const catalog = await openCatalog(choice, warn);
  try {
    return await work(catalog);
  } finally {
    await catalog.close();
  }
}
