import { Refusal } from '../../base/errors.js';
import type { Properties } from '../format/metadata.js';

export type CatalogType = 'hive' | 'rest' | 'jdbc' | 'hadoop';

const CLASSES = new Map<string, CatalogType>([
  ['org.apache.iceberg.hive.HiveCatalog', 'hive'],
  ['org.apache.iceberg.rest.RESTCatalog', 'rest'],
  ['org.apache.iceberg.jdbc.JdbcCatalog', 'jdbc'],
  ['org.apache.iceberg.hadoop.HadoopCatalog', 'hadoop'],
]);

/** Java's names, and PyIceberg's `sql`. */
const TYPES = new Map<string, CatalogType>([
  ...[...CLASSES.values()].map((type) => [type, type] as const),
  ['sql', 'jdbc'],
]);

function lookUp(known: ReadonlyMap<string, CatalogType>, what: string, name: string): CatalogType {
  const type = known.get(name.trim());
  if (type) return type;
  throw new Refusal(`The catalog ${what} "${name}" is not supported. Use one of: ${[...known.keys()].join(', ')}.`);
}

/** Which of our catalogs does the work of the Java class in a `catalog_impl` or `catalog-impl`. */
export const catalogTypeOf = (className: string): CatalogType => lookUp(CLASSES, 'class', className);

/** The kind that a catalog's configuration names, if it does. */
export function declaredType(properties: Properties): CatalogType | undefined {
  const className = properties['catalog-impl'] ?? properties['py-catalog-impl'];
  if (className !== undefined) return catalogTypeOf(className);
  return properties.type === undefined ? undefined : lookUp(TYPES, 'type', properties.type.toLowerCase());
}
