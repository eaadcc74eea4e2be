import { InvalidArgumentError, type Command } from 'commander';
import type { Properties } from '../../lib/iceberg/format/metadata.js';
import { REQUEST_DEFAULTS } from '../../workflows/transfer/defaults.js';
import { parseNumber } from '../shared/flags.js';

/** Adds `--catalog` and `--warehouse`. The parsed options are then a `CatalogChoice`. */
export const withCatalogFlags = (command: Command): Command =>
  command
    .option(
      '--catalog <name|url>',
      'a configured name, or a file://, s3://, hdfs://, thrift://, postgresql:// or http(s):// URL',
    )
    .option('--warehouse <location>', 'where a JDBC or REST catalog puts new tables');

export const withTableArgument = (command: Command): Command =>
  command
    .argument('<table>', "NAMESPACE.TABLE, a table's folder, or one metadata file")
    .option('--relocate', 'read a folder that was copied away from the location its metadata names');

export const withTimeTravel = (command: Command): Command =>
  command
    .option('--snapshot-id <id>', 'this snapshot')
    .option('--as-of <time>', 'the snapshot that was current then (UTC unless it has a zone)')
    .option('--ref <name>', 'the snapshot of this branch or tag');

export const withFilter = (command: Command): Command =>
  withTimeTravel(command).option('--where <predicate>', 'only rows that match, in SQL');

export const withScanFlags = (command: Command): Command =>
  withFilter(command).option('--select <columns>', 'only these columns, with commas between');

export const withRequestId = (command: Command): Command =>
  command.option('--request-id <id>', 'a request with this id is done once, however often it is run');

export const withJobFlags = (command: Command): Command =>
  command
    .option('--retries <count>', `retries of each step (default: ${REQUEST_DEFAULTS.retries})`, parseNumber)
    .option(
      '--worker-timeout <seconds>',
      `silence after which a worker counts as lost (default: ${REQUEST_DEFAULTS.workerTimeout})`,
      parseNumber,
    )
    .option('--detach', "print the workflow's id and return")
    .option('--json', 'print the result as JSON');

export const withRequestFlags = (command: Command): Command =>
  withJobFlags(withRequestId(command)).option(
    '--skip-disk-check',
    'stage the rows without checking that the segments have room',
  );

export function addProperty(text: string, earlier?: Properties): Properties {
  const at = text.indexOf('=');
  if (at < 1) throw new InvalidArgumentError('Write NAME=VALUE.');
  return { ...earlier, [text.slice(0, at)]: text.slice(at + 1) };
}

export const REF_ACTIONS = ['list', 'create-branch', 'create-tag', 'drop', 'fast-forward', 'rollback'] as const;
