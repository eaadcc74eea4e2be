import type { Command } from 'commander';
import { defaultDatabase } from '../../lib/postgres/types.js';
import { refuseSecretIn, resolveCatalogChoice } from '../../lib/iceberg/catalog/open.js';
import { isTablePath } from '../../lib/iceberg/scan/open-table.js';
import { fingerprintOf } from '../../lib/ledger/requests.js';
import { counted } from '../../lib/topology/model/names.js';
import {
  DEFAULT_READERS,
  parseLoadInput,
  type LoadInput,
  type LoadResult,
  type LoadStatus,
} from '../../workflows/transfer/load-contracts.js';
import { example } from '../shared/exit.js';
import { parseNumber } from '../rebalance/flags.js';
import { runRequest, withRequestFlags } from './request-run.js';
import { tableArgument, withScanFlags, withTableArgument } from './flags.js';

type Flags = Partial<LoadInput> & { readonly json?: boolean; readonly detach?: boolean };

function progress({ phase, partsDone, partsTotal, rowsLoaded }: LoadStatus): string[] {
  if (phase === 'publishing') return [partsTotal > 0 ? 'Publishing.' : 'Copying in one transaction.'];
  return phase === 'loading'
    ? [`Staged: ${partsDone} of ${counted(partsTotal, 'part')}, ${counted(rowsLoaded, 'row')}.`]
    : [];
}

function renderResult({ repeated, rows, table, snapshotId, into, created }: LoadResult): string {
  const before = repeated ? 'This request was done before, and nothing changed now. ' : '';
  const source = snapshotId ? `snapshot ${snapshotId} of ${table}` : `${table}, which has no snapshot,`;
  return `${before}Loaded ${counted(rows, 'row')} from ${source} into ${created ? 'the new table ' : ''}${into}.`;
}

async function load(name: string, { json, detach, ...flags }: Flags): Promise<void> {
  const table = tableArgument(name, flags);
  refuseSecretIn(table, "The table's URL");
  const choice = isTablePath(table) && !flags.catalog ? {} : await resolveCatalogChoice(flags);
  const input = parseLoadInput({ database: defaultDatabase(), ...flags, table, ...choice });
  const { catalog, database, into, where, select, snapshotId, asOf, ref } = input;
  await runRequest<LoadStatus, LoadResult>({
    workflowType: 'icebergLoad',
    target: `${database}/${into.slice(0, 200)}`,
    fingerprint: fingerprintOf({ catalog, table, database, into, where, select, snapshotId, asOf, ref }),
    input,
    detach,
    json,
    progress,
    render: renderResult,
  });
}

export function addLoadCommand(iceberg: Command): void {
  const command = withTableArgument(iceberg.command('load'))
    .description('Load one snapshot of an Iceberg table into the cluster. The rows appear all at once.')
    .requiredOption('--into <table>', 'created if it does not exist, and else added to')
    .option('--database <name>', 'where that is (default: PGDATABASE)')
    .option('--parallel <count>', `parts read at once (default: ${DEFAULT_READERS})`, parseNumber);
  withRequestFlags(withScanFlags(command))
    .addHelpText('after', example(`ggflow iceberg load ggdb.events --into march --where "event_ts >= '2024-03-01'"`))
    .action(load);
}
