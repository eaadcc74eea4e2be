import { Refusal } from '../../errors.js';

export type CatalogType = 'hive' | 'rest' | 'jdbc' | 'hadoop';

const TYPES = new Map<string, CatalogType>([
  ['org.apache.iceberg.hive.HiveCatalog', 'hive'],
  ['org.apache.iceberg.rest.RESTCatalog', 'rest'],
  ['org.apache.iceberg.jdbc.JdbcCatalog', 'jdbc'],
  ['org.apache.iceberg.hadoop.HadoopCatalog', 'hadoop'],
]);

/** Which of our catalogs does the work of the Java class in a `catalog_impl` or `catalog-impl`. */
export function catalogTypeOf(className: string): CatalogType {
  const type = TYPES.get(className.trim());
  if (type) return type;
  throw new Refusal(`The catalog class "${className}" is not supported. Use one of: ${[...TYPES.keys()].join(', ')}.`);
}
