import { codeOf } from '../lib/base/errors.js';
import { OPEN_GATE, type Redistribution, type Relation } from '../lib/greengage/cluster/redistribution.js';
import { holdupBy, lockHolders } from '../lib/greengage/resize/blockers.js';
import { verifying } from '../lib/greengage/resize/verification.js';
import { inTransaction } from '../lib/postgres/session.js';

/**
 * `PARTITION BY HASH` stands for `DISTRIBUTED BY`: such a table gets one foreign partition on each segment.
 * A resize fills new tables on the segments and leaves the old ones alone, so the coordinator's commit decides it.
 */
export const TABLES_SQL = `
CREATE SEQUENCE sandbox.generation;

CREATE FUNCTION sandbox.place(parent regclass, width int) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  remote text := 'rows_' || nextval('sandbox.generation');
  columns text := (SELECT string_agg(format('%I %s', attname, format_type(atttypid, atttypmod)), ', ')
                     FROM pg_attribute WHERE attrelid = parent AND attnum > 0 AND NOT attisdropped);
BEGIN
  FOR content IN 0 .. width - 1 LOOP
    PERFORM sandbox.dblink_exec('seg' || content, format('CREATE TABLE public.%I (%s)', remote, columns));
    EXECUTE format('CREATE FOREIGN TABLE sandbox.%I PARTITION OF %s FOR VALUES WITH (MODULUS %s, REMAINDER %s)
                    SERVER %I OPTIONS (schema_name ''public'', table_name %L)',
                   remote || '_' || content, parent, width, content, 'seg' || content, remote);
  END LOOP;
END $$;

CREATE FUNCTION sandbox.distribute() RETURNS event_trigger LANGUAGE plpgsql AS $$
BEGIN
  IF NOT pg_try_advisory_xact_lock_shared(hashtext('catalog')) THEN
    RAISE 'gpexpand in progress, catalog changes are disallowed.';
  END IF;
  PERFORM sandbox.place(objid, (SELECT max(content) + 1 FROM gp_segment_configuration))
     FROM pg_event_trigger_ddl_commands() JOIN pg_partitioned_table ON partrelid = objid
    WHERE partstrat = 'h' AND schema_name <> 'pg_temp';
END $$;

CREATE EVENT TRIGGER distribute ON ddl_command_end WHEN TAG IN ('CREATE TABLE') EXECUTE FUNCTION sandbox.distribute();

CREATE FUNCTION sandbox.resize(parent regclass, width int) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  locked text := parent;
BEGIN
  EXECUTE format('LOCK TABLE %s', locked);
  IF locked::regclass <> parent THEN RAISE lock_not_available; END IF;
  IF width = (SELECT count(*) FROM pg_inherits WHERE inhparent = parent) THEN RETURN; END IF;
  EXECUTE format('CREATE TEMP TABLE moving ON COMMIT DROP AS TABLE %s', parent);
  EXECUTE (SELECT 'DROP FOREIGN TABLE ' || string_agg(inhrelid::regclass::text, ', ') FROM pg_inherits WHERE inhparent = parent);
  PERFORM sandbox.place(parent, width);
  EXECUTE format('INSERT INTO %s TABLE pg_temp.moving', parent);
END $$;`;

// Lock timeout, deadlock, and a table that was renamed or dropped while we waited.
const TRY_LATER = ['55P03', '40P01', '42P01'];

export const sandboxTables: Redistribution = {
  hasOnlineMethod: false,
  check: () => Promise.resolve(),
  unmovable: () => Promise.resolve([]),
  invalidateCaches: () => Promise.resolve(),
  walPosition: () => Promise.resolve(undefined),
  startFlusher: () => Promise.resolve({ dismiss: () => undefined }),
  temporaryTableOwners: () => Promise.resolve([]),
  dropAbandonedTempTables: () => Promise.resolve([]),

  // Sizes are nominal, a page for each segment: the coordinator does not know the real ones.
  pending: (_cluster, session, { direction, segmentCount }) =>
    session.query<Relation>(
      `SELECT partrelid AS oid, partrelid::regclass::text AS name, (count(*) * 8192)::float8 AS bytes
         FROM pg_partitioned_table JOIN pg_inherits ON inhparent = partrelid
        WHERE partstrat = 'h' AND current_database() = 'postgres'
        GROUP BY 1 HAVING count(*) ${direction === 'shrink' ? '>' : '<'} $1`,
      [segmentCount],
    ),

  async resize({ log }, session, oid, { segmentCount }, { lockTimeoutMs, analyze, gate = OPEN_GATE, ...options }) {
    const [table] = await session.query<{ name: string }>(
      'SELECT oid::regclass::text AS name FROM pg_class WHERE oid = $1',
      [oid],
    );
    if (!table) return { state: 'dropped' };
    const move = (onLocked: () => void): Promise<() => void> =>
      inTransaction(session, async () => {
        await session.execute(`SELECT set_config('lock_timeout', $1, true)`, [String(lockTimeoutMs)]);
        await session.execute(`LOCK TABLE ${table.name}`);
        onLocked();
        const onCommit = await verifying(
          { session, log, ...options },
          [{ oid, name: table.name, sources: [table.name, table.name] }],
          () => session.execute('SELECT sandbox.resize($1::oid, $2)', [oid, segmentCount]),
        );
        if (analyze) await session.execute(`ANALYZE ${table.name}`);
        return onCommit;
      });
    try {
      const onCommit = await gate([{ oid, share: 1 }], move);
      onCommit();
      return { state: 'done' };
    } catch (error) {
      if (!TRY_LATER.includes(codeOf(error) ?? '')) throw error;
      return { state: 'busy', ...holdupBy(await lockHolders(session, 'l.relation = $1', [oid]), 'a lock on it') };
    }
  },
};
