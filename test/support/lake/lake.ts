// A rig with an Iceberg catalog beside it. Sources go in the schema `lake`, and tables in the namespace `ns`.
import { randomUUID } from 'node:crypto';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect } from '@jest/globals';
import { Client, Connection } from '@temporalio/client';
import { rootCause } from '@temporalio/common';
import { range } from '../../../lib/base/collections.js';

import { serverStaging } from '../../../lib/greengage/staging/server.js';
import { openCatalog } from '../../../lib/iceberg/catalog/open.js';
import { liveEntries } from '../../../lib/iceberg/commit/snapshot.js';
import { snapshotOfRef } from '../../../lib/iceberg/format/metadata.js';
import { withoutScheme } from '../../../lib/iceberg/storage/storage.js';
import { readManifest, readManifestList } from '../../../lib/iceberg/table/table.js';
import { withSession } from '../../../lib/postgres/session.js';
import { defineLike } from '../../../lib/transfer/insert/create.js';
import { layoutOf } from '../../../sandbox/layout.js';
import { sandboxStaging } from '../../../sandbox/staging.js';
import { holdAt, holdsEnv } from '../holds.js';
import { IS_REAL, openRig } from '../rig.js';
import { startWitness } from './witness.js';

/** Without mirrors a sandbox starts several times faster. */
export const unmirrored = (count) =>
  layoutOf(range(count).map((content) => ['sdw1', content + 2, 6000 + content, 'sdw2', 0, 0])).filter(
    ({ role }) => role === 'p',
  );

export const spreadBy = (key) => `${IS_REAL ? 'DISTRIBUTED BY' : 'PARTITION BY HASH'} (${key})`;

export const nameOf = (name) => ({ namespace: ['ns'], name });

export async function filesOf(table, branch) {
  const files = [];
  for await (const { file } of liveEntries(table, snapshotOfRef(table.metadata, branch))) files.push(file);
  return files;
}

/** Files in the table's folder that none of its snapshots has. */
export async function straysOf(table) {
  const used = new Set();
  for (const snapshot of table.metadata.snapshots) {
    used.add(withoutScheme(snapshot['manifest-list']));
    for (const manifest of await readManifestList(table, snapshot)) {
      used.add(withoutScheme(manifest.path));
      for (const { status, file } of await readManifest(table, manifest))
        if (status !== 'deleted') used.add(withoutScheme(file.path));
    }
  }
  const strays = [];
  for await (const { location } of table.storage.list(`${table.metadata.location}/`))
    if (!used.delete(withoutScheme(location)) && !/\.metadata\.json$|version-hint\.text$|\.tmp$/.test(location))
      strays.push(location);
  expect({ missing: [...used] }).toEqual({ missing: [] });
  return strays;
}

/** With `services`, the catalog is the sandbox's own, on MinIO. Otherwise it is a folder. */
export async function openLake(layout = unmirrored(3), { services = false, env = {}, release } = {}) {
  const folder = await mkdtemp(join(tmpdir(), 'ggflow-lake-'));
  const place = services ? {} : { GGFLOW_CATALOG: `file://${folder}/warehouse` };
  const rig = await openRig(
    layout,
    { PGDATABASE: 'postgres', ...holdsEnv(folder), ...place, ...env },
    { iceberg: services, release },
  );
  const choice = { catalog: rig.env.GGFLOW_CATALOG, warehouse: rig.env.GGFLOW_WAREHOUSE };
  const s3 = services && {
    's3.endpoint': rig.env.AWS_ENDPOINT_URL,
    's3.region': rig.env.AWS_REGION,
    's3.access-key-id': rig.env.AWS_ACCESS_KEY_ID,
    's3.secret-access-key': rig.env.AWS_SECRET_ACCESS_KEY,
  };
  for (const [name, value] of Object.entries(rig.env)) if (name.startsWith('AWS_')) process.env[name] = value;
  const catalog = await openCatalog(choice);
  await rig.sql('DROP SCHEMA IF EXISTS lake CASCADE; CREATE SCHEMA lake');
  // Any request starts the local Temporal server and worker, which a sandbox has already.
  if (IS_REAL) await rig.ggflow('iceberg', 'insert', 'ns.none', '--query', 'SELECT 1');
  const connection = await Connection.connect({ address: await rig.address() });
  const client = new Client({ connection });
  const witness = startWitness({ ...s3 });
  const staging = IS_REAL ? serverStaging(rig.dialect) : sandboxStaging;

  const start = (type, name, input) =>
    client.workflow.start(type, {
      workflowId: randomUUID(),
      taskQueue: 'ggflow',
      args: [{ table: name && `ns.${name}`, database: 'postgres', retries: 2, ...input }],
    });
  const resultOf = (handle) =>
    handle.result().catch((error) => {
      throw new Error(rootCause(error.cause) ?? error.message);
    });

  const lake = {
    ...rig,
    rig,
    choice,
    catalog,
    witness,
    client,
    start,
    resultOf,
    iceberg: (...args) => rig.ggflow('iceberg', ...args),
    insert: async (name, input) => resultOf(await start('icebergInsert', name, input)),
    merge: async (name, input) => resultOf(await start('icebergMerge', name, input)),
    load: async (name, input) => resultOf(await start('icebergLoad', name, input)),
    create: (name, like, options = {}) =>
      withSession(rig.connect(), async (session) => {
        const { definition } = await defineLike({ staging }, session, { like, ...options });
        return catalog.createTable(nameOf(name), definition);
      }),
    table: (name) => catalog.loadTable(nameOf(name)),
    snapshots: async (name) => (await lake.table(name)).metadata.snapshots,
    files: async (name, branch) => filesOf(await lake.table(name), branch),
    ask: async (question, name, ...args) => witness.ask(question, await lake.table(name), ...args),
    /** As PyIceberg reads them, in the order of the first column. */
    rows: async (name, branch) => (await lake.ask('rows', name, branch)).sort(([a], [b]) => a - b),
    stagingTables: () =>
      rig.sql(`SELECT relname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
                WHERE nspname = 'ggflow_staging' AND relkind IN ('r', 'p')`),
    async expectTidy(name) {
      expect(await straysOf(await lake.table(name))).toEqual([]);
      expect(await lake.stagingTables()).toEqual([]);
    },
    hold: (step) => holdAt(folder, step),
    async close() {
      await Promise.all([witness.stop(), catalog.close(), connection.close()]);
      if (IS_REAL) await rig.sql('DROP SCHEMA lake CASCADE').catch(() => undefined);
      await rig.close();
      await rm(folder, { recursive: true });
    },
  };
  return lake;
}
