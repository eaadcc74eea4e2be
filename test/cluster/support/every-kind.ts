import { expect } from '@jest/globals';
import { queryValue, type Session } from '../../../lib/postgres/session.js';

import { SERVER } from '../../support/server.js';

const ROWS = `SELECT g AS id, 'row ' || g AS note FROM generate_series(1, 600) g`;
const COLUMNS = '(id int, note text)';
const ODD = `kinds."Odd ""name""; $$ 'é' %s \\"`;

const TABLES = {
  'kinds.heap': '(id int PRIMARY KEY, note text) DISTRIBUTED BY (id)',
  'kinds.ao_row': `${COLUMNS} WITH (appendonly = true, compresstype = zlib) DISTRIBUTED BY (id)`,
  'kinds.ao_column': `${COLUMNS} WITH (appendonly = true, orientation = column) DISTRIBUTED BY (id)`,
  'kinds.two_keys': `${COLUMNS} DISTRIBUTED BY (note, id)`,
  'kinds.random': `${COLUMNS} DISTRIBUTED RANDOMLY`,
  'kinds.replicated': `${COLUMNS} DISTRIBUTED REPLICATED`,
  'kinds.legacy': '(id int, note text) DISTRIBUTED BY (id cdbhash_int4_ops)',
  'kinds.parent': `${COLUMNS} DISTRIBUTED BY (id)`,
  'kinds.other_parent': `${COLUMNS} DISTRIBUTED BY (id)`,
  'kinds.child': '(extra int DEFAULT 7) INHERITS (kinds.parent, kinds.other_parent) DISTRIBUTED BY (id)',
  'kinds.guarded': `${COLUMNS} DISTRIBUTED BY (id)`,
  'kinds.dropped_column': '(gone numeric, id int, note text) DISTRIBUTED BY (id)',
  [ODD]: `(id int, note text, "a ""b"", c" serial) DISTRIBUTED BY (id)`,
  'kinds.partitioned': `(id int, note text, region int DEFAULT 1) DISTRIBUTED BY (id)
     PARTITION BY RANGE (id) SUBPARTITION BY LIST (region)
     SUBPARTITION TEMPLATE (SUBPARTITION one VALUES (1) WITH (appendonly = true, orientation = column),
                            SUBPARTITION two VALUES (2))
     (START (1) END (301), DEFAULT PARTITION rest)`,
  'kinds.part_external': `${COLUMNS} DISTRIBUTED BY (id)
     PARTITION BY RANGE (id) (PARTITION inside START (1) END (601), PARTITION outside START (601) END (700))`,
};

const THE_REST = `
  CREATE TABLE kinds.no_columns () DISTRIBUTED RANDOMLY;
  INSERT INTO kinds.no_columns SELECT FROM generate_series(1, 60);
  CREATE TABLE kinds.odd_types AS
    SELECT id, 'literal' AS untyped, note::char(9), point(id, 0.1), '{"a":  1}'::json, ARRAY[id], id / 7::float8 AS ratio
      FROM (${ROWS}) rows DISTRIBUTED BY (id);
  CREATE TABLE kinds.empty ${COLUMNS} DISTRIBUTED BY (id);
  CREATE UNLOGGED TABLE kinds.unlogged AS ${ROWS} DISTRIBUTED BY (id);
  CREATE TABLE kinds.toasted AS
    SELECT id, (SELECT string_agg(md5(id || ':' || n), '') FROM generate_series(1, 400) n) AS note
      FROM generate_series(1, 60) id DISTRIBUTED BY (id);
  INSERT INTO kinds.partitioned SELECT *, 2 FROM (${ROWS}) rows;
  INSERT INTO kinds.ao_row VALUES (NULL, NULL);
  DELETE FROM kinds.ao_column WHERE id % 7 = 0;
  ALTER TABLE kinds.dropped_column DROP COLUMN gone;

  CREATE EXTERNAL WEB TABLE kinds.readable ${COLUMNS} EXECUTE 'echo 650,outside' ON MASTER FORMAT 'csv';
  CREATE EXTERNAL WEB TABLE kinds.exchanged ${COLUMNS} EXECUTE 'echo 650,outside' ON 1 FORMAT 'csv';
  ALTER TABLE kinds.part_external EXCHANGE PARTITION outside WITH TABLE kinds.exchanged WITHOUT VALIDATION;
  CREATE WRITABLE EXTERNAL WEB TABLE kinds.writable ${COLUMNS} EXECUTE 'cat >/dev/null' FORMAT 'csv' DISTRIBUTED BY (id);

  CREATE MATERIALIZED VIEW kinds.stale AS SELECT * FROM kinds.heap DISTRIBUTED BY (id);
  CREATE MATERIALIZED VIEW kinds.stale_legacy AS SELECT * FROM kinds.heap DISTRIBUTED BY (id cdbhash_int4_ops);
  CREATE MATERIALIZED VIEW kinds.unpopulated AS SELECT * FROM kinds.heap WITH NO DATA DISTRIBUTED BY (id);
  UPDATE kinds.heap SET note = note || ' changed' WHERE id % 2 = 0;
  CREATE VIEW kinds.dependent AS SELECT id, h.note FROM kinds.heap h JOIN kinds.ao_row USING (id);

  CREATE UNIQUE INDEX ON kinds.stale (id);
  CREATE INDEX ON kinds.ao_row (id);
  CREATE INDEX ON kinds.ao_column USING bitmap (id);
  CREATE INDEX ON kinds.partitioned (id);
  CREATE INDEX ON kinds.heap (lower(note)) WHERE id > 10;
  GRANT SELECT ON kinds.heap, kinds.stale, kinds.partitioned TO PUBLIC;

  CREATE FUNCTION kinds.spoil() RETURNS trigger LANGUAGE plpgsql AS
    $$ BEGIN IF TG_OP = 'DELETE' THEN RETURN NULL; END IF; NEW.note := 'spoiled'; RETURN NEW; END $$;
  CREATE TRIGGER ordinary BEFORE INSERT ON kinds.guarded FOR EACH ROW EXECUTE PROCEDURE kinds.spoil();
  CREATE TRIGGER always BEFORE INSERT OR DELETE ON kinds.guarded FOR EACH ROW EXECUTE PROCEDURE kinds.spoil();
  ALTER TABLE kinds.guarded ENABLE ALWAYS TRIGGER always;
  CREATE RULE swallow AS ON INSERT TO kinds.two_keys DO INSTEAD NOTHING;
  ALTER TABLE kinds.two_keys ENABLE ALWAYS RULE swallow;
  ALTER TABLE kinds.guarded ADD CONSTRAINT broken CHECK (id < 0) NOT VALID`;

const SINCE_7 = `
  CREATE TABLE kinds.generated (id int, serial int GENERATED ALWAYS AS IDENTITY, twice int GENERATED ALWAYS AS (id * 2) STORED)
    DISTRIBUTED BY (id);
  INSERT INTO kinds.generated (id) SELECT generate_series(1, 600);
  CREATE TABLE kinds.ao_unique (id int PRIMARY KEY, note text) USING ao_row DISTRIBUTED BY (id);
  INSERT INTO kinds.ao_unique ${ROWS};
  CREATE INDEX ON kinds.ao_unique USING brin (id);
  CREATE TABLE kinds.secured AS ${ROWS} DISTRIBUTED BY (id);
  ALTER TABLE kinds.secured ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
  CREATE TABLE kinds.hashed (id int PRIMARY KEY, note text) PARTITION BY HASH (id) DISTRIBUTED BY (id);
  CREATE TABLE kinds.hashed_0 PARTITION OF kinds.hashed FOR VALUES WITH (MODULUS 2, REMAINDER 0);
  CREATE TABLE kinds.hashed_1 (note text, id int NOT NULL) DISTRIBUTED BY (id);
  ALTER TABLE kinds.hashed ATTACH PARTITION kinds.hashed_1 FOR VALUES WITH (MODULUS 2, REMAINDER 1);
  INSERT INTO kinds.hashed ${ROWS};
  CREATE TABLE kinds.no_partitions ${COLUMNS} PARTITION BY RANGE (id) DISTRIBUTED BY (id)`;

/** Fills the schema `kinds` with every kind of relation. A failover empties part of `kinds.unlogged`. */
export async function createEveryKind(session: Session): Promise<void> {
  await session.execute('CREATE SCHEMA kinds');
  for (const [name, definition] of Object.entries(TABLES)) {
    await session.execute(`CREATE TABLE ${name} ${definition}; INSERT INTO ${name} (id, note) ${ROWS}`);
  }
  await session.execute(THE_REST);
  if (!SERVER.isVersion6) await session.execute(SINCE_7);
}

const IN_SCHEMA = `c.relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = 'kinds')`;
const READABLE = `${IN_SCHEMA} AND c.relkind IN ('r', 'p', 'm', 'v') AND c.relispopulated AND NOT ${SERVER.dialect?.relations.isExternal}`;

/** Checksums and catalog facts of the schema `kinds`, which are equal whatever the number of segments. */
export async function fingerprint(session: Session) {
  const checksums: Record<string, unknown> = {};
  const relations = await session.query<{ name: string }>(
    `SELECT 'kinds.' || quote_ident(relname) AS name FROM pg_class c WHERE ${READABLE}`,
  );
  for (const { name } of relations) {
    checksums[name] = await queryValue(
      session,
      `SELECT count(*) || ' ' || coalesce(md5(string_agg(line, '' ORDER BY line)), '')
         FROM (SELECT md5(ROW(t.*)::text) AS line FROM ${name} t) lines`,
    );
  }
  const catalog = await session.query(
    `SELECT c.oid, relname, relkind, relam, row_to_json(c) ->> 'relstorage' AS storage, relpersistence, relowner, relacl::text, reloptions, relispopulated,
            relhasrules, relhastriggers, relchecks, p.policytype, p.distkey::text, p.distclass::text,
            (SELECT string_agg(tgname::text || tgenabled::text, ' ' ORDER BY tgname) FROM pg_trigger WHERE tgrelid = c.oid) AS triggers,
            (SELECT string_agg(rulename::text || ev_enabled::text, ' ') FROM pg_rewrite WHERE ev_class = c.oid) AS rules,
            (SELECT indisvalid FROM pg_index WHERE indexrelid = c.oid) AS valid
       FROM pg_class c
       LEFT JOIN gp_distribution_policy p ON p.localoid = c.oid
        AND c.oid NOT IN (SELECT reloid FROM pg_exttable WHERE NOT writable)
      WHERE ${IN_SCHEMA} ORDER BY c.oid`,
  );
  return { checksums, catalog };
}

/** A lookup by key goes to one segment only, so it misses a row that a full scan still counts. */
export async function expectLookupsWork(session: Session, keysEach = 12): Promise<void> {
  const relations = await session.query<{ name: string; key: string[] }>(
    `SELECT 'kinds.' || quote_ident(relname) AS name,
            ARRAY(SELECT quote_ident(attname) FROM pg_attribute WHERE attrelid = c.oid AND attnum = ANY (p.distkey)) AS key
       FROM pg_class c JOIN gp_distribution_policy p ON p.localoid = c.oid
      WHERE ${READABLE} AND c.relkind <> 'p' AND p.distkey::text <> ''`,
  );
  expect(relations.length).toBeGreaterThan(0);
  await session.execute('SET enable_seqscan = off');
  for (const { name, key } of relations) {
    // LIMIT gathers the keys, so the join hashes them afresh and sends each to where its row should be.
    const joined = await queryValue(
      session,
      `SELECT count(*) FROM ONLY ${name} WHERE (${key}) IN (SELECT ${key} FROM ONLY ${name} LIMIT 1000000000)`,
    );
    const all = await queryValue(session, `SELECT count(*) FROM ONLY ${name} WHERE (${key}) IS NOT NULL`);
    expect({ name, found: joined }).toEqual({ name, found: all });

    const samples = await session.query(
      `SELECT ${key}, count(*) AS copies FROM ONLY ${name} WHERE (${key}) IS NOT NULL GROUP BY ${key} ORDER BY ${key} LIMIT ${keysEach}`,
    );
    for (const { copies, ...values } of samples) {
      const condition = key.map((column, index) => `${column} = $${index + 1}`).join(' AND ');
      const found = await session.query(`SELECT 1 FROM ONLY ${name} WHERE ${condition}`, Object.values(values));
      expect({ name, values, found: found.length }).toEqual({ name, values, found: Number(copies) });
    }
  }
  await session.execute('RESET enable_seqscan');
}
