// Each way to store a table, with each way to divide it and to distribute it, bare and with indexes and a trigger.
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { SERVER } from '../support/server.js';
import { requireDisposable } from './support/disposable.js';
import { expectLookupsWork, fingerprint } from './support/every-kind.js';
import * as fixture from './support/fixture.js';

const DATABASE = 'ggflow_test_combinations';
const STORAGES = {
  heap: '',
  rows: 'WITH (appendonly = true)',
  columns: 'WITH (appendonly = true, orientation = column)',
};
const LAYOUTS = {
  plain: '',
  inherited: '',
  parted: 'PARTITION BY RANGE (id) (START (1) END (101), DEFAULT PARTITION rest)',
  nested: `PARTITION BY LIST (region) SUBPARTITION BY RANGE (id)
           SUBPARTITION TEMPLATE (START (1) END (101), DEFAULT SUBPARTITION rest) (PARTITION one VALUES (1))`,
};
const POLICIES = { jump: 'BY (id)', legacy: 'BY (id cdbhash_int4_ops)', random: 'RANDOMLY' };
const ROWS = `SELECT id, 'row ' || id, 1 FROM generate_series(1, 240) id`;
let cluster, user, session;

async function create(name, storage, layout, policy, isEquipped) {
  const clauses = `${STORAGES[storage]} DISTRIBUTED ${POLICIES[policy]}`;
  await user.execute(
    `CREATE TABLE ${name} (id int, note text, region int) ${clauses} ${LAYOUTS[layout]}; INSERT INTO ${name} ${ROWS}`,
  );
  if (layout === 'inherited') {
    await user.execute(
      `CREATE TABLE ${name}_child () INHERITS (${name}) ${clauses}; INSERT INTO ${name}_child ${ROWS}`,
    );
  }
  if (!isEquipped) return;
  await user.execute(`CREATE INDEX ON ${name} (id); CREATE INDEX ON ${name} USING bitmap (region)`);
  const leaves = await user.query(
    `SELECT oid::regclass::text AS leaf FROM pg_class WHERE relkind = 'r' AND 'kinds.' || relname LIKE $1 || '%'`,
    [name],
  );
  for (const { leaf } of leaves) {
    await user.execute(`CREATE TRIGGER spoil BEFORE INSERT ON ${leaf} FOR EACH ROW EXECUTE PROCEDURE spoil()`);
  }
}

beforeAll(async () => {
  await requireDisposable();
  cluster = await fixture.openTestCluster();
  await fixture.createDatabase(cluster, DATABASE);
  user = await fixture.connectUser(DATABASE);
  session = await cluster.connect(DATABASE);
  await user.execute(
    `CREATE FUNCTION spoil() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.note := 'spoiled'; RETURN NEW; END $$`,
  );
});
afterAll(async () => {
  if (!cluster) return;
  await fixture.dropDatabase(cluster, DATABASE);
  await cluster.close();
});

test.each(Object.keys(POLICIES))(
  'every table distributed by %s shrinks and expands with nothing changed',
  async (policy) => {
    await user.execute('DROP SCHEMA IF EXISTS kinds CASCADE; CREATE SCHEMA kinds');
    for (const storage of Object.keys(STORAGES)) {
      for (const layout of Object.keys(LAYOUTS)) {
        if (storage === 'columns' && layout === 'inherited' && SERVER.isVersion6) continue; // It refuses such a table.
        await create(`kinds.bare_${storage}_${layout}`, storage, layout, policy, false);
        await create(`kinds.full_${storage}_${layout}`, storage, layout, policy, true);
      }
    }
    const before = await fingerprint(user);
    for (const resize of [fixture.shrinkTo(4), fixture.expandTo(6)]) {
      await fixture.resizeDatabase(cluster, session, resize);
      expect(await fingerprint(user)).toEqual(before);
      if (policy !== 'random') await expectLookupsWork(user, 2);
    }
    if (policy === 'legacy') await fixture.expectCatalogClean(DATABASE);
  },
);
