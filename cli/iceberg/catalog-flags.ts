import type { Command } from 'commander';

/** Adds `--catalog` and `--warehouse`. The parsed options are then a `CatalogChoice`. */
export const withCatalogFlags = (command: Command): Command =>
  command
    .option(
      '--catalog <name|url>',
      'a configured name, or a file://, s3://, hdfs://, thrift://, postgresql:// or http(s):// URL',
    )
    .option('--warehouse <location>', 'where a JDBC or REST catalog puts new tables');
