// Maintenance of a table from `buildTable`, step by step and with no ledger.
import { randomUUID } from 'node:crypto';
import { headOf, writeSnapshot } from '../../../lib/iceberg/commit/snapshot.js';
import { newSnapshotId } from '../../../lib/iceberg/format/metadata.js';
import { assertRefUnchanged } from '../../../lib/iceberg/format/updates.js';
import { commitExpiry, deleteExpiredFiles } from '../../../lib/iceberg/maintain/expire.js';
import { checkHealth } from '../../../lib/iceberg/maintain/health.js';
import { byPath, entriesOf, replaceChange } from '../../../lib/iceberg/maintain/replace.js';
import { NOTHING_IN_USE, planExpiry } from '../../../lib/iceberg/maintain/retention.js';
import { rewriteGroup } from '../../../lib/iceberg/maintain/rewrite.js';
import { fileStore } from '../../../lib/iceberg/write/sink.js';

const newAttempt = () => ({ token: randomUUID(), announce: async () => {} });

export async function commitFileChange(catalog, t, change) {
  const { snapshot } = await writeSnapshot(t.table, newAttempt(), { snapshotId: newSnapshotId() }, change);
  t.table = await catalog.commit(
    t.name,
    [assertRefUnchanged(t.table.metadata, 'main')],
    [
      { action: 'add-snapshot', snapshot },
      { action: 'set-snapshot-ref', 'ref-name': 'main', type: 'branch', 'snapshot-id': snapshot['snapshot-id'] },
    ],
  );
}

/** Rewrites now. The function that it returns commits, and gives how many groups were stale. */
export async function beginCompaction(duck, catalog, t, minInputFiles = 2) {
  const { table } = t;
  const { metadata } = table;
  const { plan, groups } = await checkHealth(table, { minInputFiles });
  const basis = {
    sequenceNumber: headOf(metadata)['sequence-number'],
    schemaId: metadata['current-schema-id'],
    specId: metadata['default-spec-id'],
  };
  const rewritten = [];
  for (const group of groups) {
    const read = entriesOf(group, byPath(plan.deletes));
    const store = fileStore(table, newAttempt(), duck.scratch, { task: 0 });
    rewritten.push({ read, written: await rewriteGroup(store, duck, table, basis, read) });
  }
  return async () => {
    const { change, committed } = replaceChange(t.table.metadata, await t.plan(), basis, rewritten);
    await commitFileChange(catalog, t, change);
    return rewritten.length - committed.length;
  };
}

export const compact = async (...args) => (await beginCompaction(...args))();

export const dueNow = (t, inUse = NOTHING_IN_USE) =>
  planExpiry(t.table.metadata, { maxAgeMs: 0 }, inUse, Date.now() + 60_000);

export async function expireAll(catalog, t) {
  await commitExpiry(catalog, t.name, t.table, dueNow(t));
  t.table = await catalog.loadTable(t.name);
  return deleteExpiredFiles(() => catalog.loadTable(t.name));
}
