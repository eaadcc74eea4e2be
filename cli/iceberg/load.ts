import { counted } from '../../lib/base/phrases.js';
import { refuseSecretIn, resolveCatalogChoice } from '../../lib/iceberg/catalog/choice.js';
import { isTablePath } from '../../lib/iceberg/scan/open-table.js';
import { fingerprintOf } from '../../lib/ledger/requests.js';
import { defaultDatabase } from '../../lib/postgres/session.js';
import {
  parseLoadInput,
  type LoadInput,
  type LoadResult,
  type LoadStatus,
} from '../../workflows/transfer/load-contracts.js';
import type { RequestCommand, RequestFlags } from './request-run.js';
import { tableArgument } from './table-argument.js';

function progress({ phase, partsDone, partsTotal, rowsLoaded }: LoadStatus): string[] {
  if (phase === 'publishing') return [partsTotal > 0 ? 'Publishing.' : 'Copying in one transaction.'];
  return phase === 'loading'
    ? [`Staged: ${partsDone} of ${counted(partsTotal, 'part')}, ${counted(rowsLoaded, 'row')}.`]
    : [];
}

function describeLoad(result: LoadResult): string {
  const { rows, deletedRows, table, snapshotId, fromSnapshotId, into, created } = result;
  const loaded = counted(rows, 'row');
  const source = snapshotId ? `snapshot ${snapshotId} of ${table}` : `${table}, which has no snapshot,`;
  if (deletedRows === undefined)
    return `Loaded ${loaded} from ${source} into ${created ? 'the new table ' : ''}${into}.`;
  if (fromSnapshotId === undefined)
    return `Loaded ${loaded} from ${source} into ${into}, in place of ${counted(deletedRows, 'row')}.`;
  if (rows + deletedRows === 0) return `${into} has the rows of ${source} already.`;
  return `Inserted ${loaded} and deleted ${deletedRows}, so ${into} has the rows of ${source} now.`;
}

const renderResult = (result: LoadResult): string =>
  `${result.repeated ? 'This request was done before, and nothing changed now. ' : ''}${describeLoad(result)}`;

export async function loadRequest(
  name: string,
  { json, detach, ...flags }: RequestFlags<LoadInput>,
): Promise<RequestCommand<LoadStatus, LoadResult>> {
  const table = tableArgument(name, flags);
  refuseSecretIn(table, "The table's URL");
  const choice = isTablePath(table) && !flags.catalog ? {} : await resolveCatalogChoice(flags);
  const input = parseLoadInput({ database: defaultDatabase(), ...flags, table, ...choice });
  const { catalog, database, into, where, select, snapshotId, asOf, ref, incremental, replace, key } = input;
  return {
    workflowType: 'icebergLoad',
    target: `${database}/${into.slice(0, 200)}`,
    fingerprint: fingerprintOf({
      catalog,
      table,
      database,
      into,
      where,
      select,
      snapshotId,
      asOf,
      ref,
      unfit: input.unfit?.join('\n'),
      incremental,
      replace,
      key,
    }),
    input,
    detach,
    json,
    progress,
    render: renderResult,
  };
}
