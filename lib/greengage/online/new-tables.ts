// A new table spans every segment, also those that are about to leave, and CREATE TABLE LIKE copies transit classes. In a
// warehouse that is never idle, a resize would chase such tables for ever. So an event trigger gives each new table its own
// key and the new size, in the transaction that creates it, while no other session can see it.
//
// Nothing relies on this. A table that the trigger passes over is moved like any other.
import { queryValue, type Session } from '../../postgres/session.js';
import type { Dialect } from '../cluster/dialect.js';
import type { Holdup } from '../cluster/redistribution.js';
import { IS_UNIQUE } from '../resize/relations.js';
import { IS_IN_TRANSIT, SCHEMA, TRANSIT_CLASSES } from '../resize/transit-schema.js';
import { CATALOG_EDITS } from './catalog-edits.js';
import type { OnlineJob } from './job.js';
import { changeSchema, ensureObjects, eventTrigger, plpgsql } from './schema.js';
import { OWN_KEY } from './transit-classes.js';

/** CREATE TABLE AS has filled its table by the time of the trigger. Its creator is not made to wait for more than this. */
const MOST_BYTES_TO_MOVE = 64 * 2 ** 20;

/** A backup has the trigger too, but gives the schema another OID. */
const targetSize = (schema: number | undefined, segments: number | undefined) =>
  plpgsql({
    name: 'target_size',
    returns: 'int',
    body: `BEGIN RETURN (SELECT ${segments ?? 'NULL'}::int FROM pg_namespace WHERE nspname = '${SCHEMA}' AND oid = ${schema ?? 0}); END`,
  });

/** An exchange needs a table that is as wide as the partitioned one, until that one's writes have turned. */
const widerTrees = ({ relations }: Dialect, target: string): string =>
  `SELECT c.oid FROM pg_class c JOIN gp_distribution_policy p ON p.localoid = c.oid
    WHERE p.numsegments > ${target} AND c.relpersistence <> 't' AND ${relations.isPartitionRoot} AND NOT EXISTS (
      SELECT 1 FROM (${TRANSIT_CLASSES}) classes WHERE oid = ANY (p.distclass)
         AND (obj_description(oid, 'pg_opclass')::json #>> '{routes,writes,segments}')::int <= ${target})`;

/**
 * The writes of a tree with a unique index turn only as it moves, and until then new tables keep the old size. Other trees
 * can take those in exchange only while they are in transit, so they wait with their last step.
 */
export async function uniqueTreeToTurn({ coordinator, dialect, segmentCount }: OnlineJob): Promise<Holdup | undefined> {
  const [tree] = await coordinator.query<{ name: string }>(
    `SELECT oid::regclass::text AS name FROM (${widerTrees(dialect, '$1')} AND ${IS_IN_TRANSIT} AND ${IS_UNIQUE}) trees LIMIT 1`,
    [segmentCount],
  );
  return tree && { blocker: `the move of ${tree.name}, since new tables have the old size until then`, sessions: [] };
}

/** Plain tables that this transaction has created. Only then is a row type's dependency written. */
const ownTables = ({ relations }: Dialect): string =>
  `SELECT c.oid, c.oid::regclass::text AS name, c.relpersistence = 't' AS is_temporary, p.policytype = 'r' AS is_replicated,
          p.numsegments AS width, ${IS_IN_TRANSIT} AS is_in_transit
     FROM gp_distribution_policy p JOIN pg_class c ON c.oid = p.localoid
     JOIN pg_depend d ON d.classid = 'pg_type'::regclass AND d.objid = c.reltype AND d.refobjid = c.oid
    WHERE p.localoid = ANY (candidates) AND d.xmin = ANY (own_transactions) AND c.relkind = 'r' AND NOT ${relations.isExternal}
      AND NOT EXISTS (SELECT 1 FROM pg_inherits WHERE inhrelid = c.oid)
      AND NOT EXISTS (SELECT 1 FROM pg_inherits WHERE inhparent = c.oid)`;

/** An index, a default or a trigger would run its owner's code as a superuser. */
const IS_BARE = `NOT EXISTS (SELECT 1 FROM pg_depend WHERE refclassid = 'pg_class'::regclass AND refobjid = born.oid
                               AND (deptype <> 'i' OR refobjsubid <> 0))`;

const settleNewTables = (dialect: Dialect) =>
  eventTrigger('ddl_command_end', ['CREATE TABLE', 'CREATE TABLE AS', 'SELECT INTO'], {
    name: 'settle_new_tables',
    runsAs: 'superuser',
    body: `DECLARE
        target int := ${SCHEMA}.target_size();
        spill text := '${SCHEMA}.rows_' || pg_backend_pid();
        own_age int := age((txid_current() % 4294967296)::text::xid);
        candidates oid[]; own_transactions xid[]; born record; width int; has_rows boolean; leaving text;
      BEGIN
        IF target IS NULL OR current_setting('application_name') ~ '^ggflow' THEN RETURN; END IF;
        candidates := ARRAY(SELECT localoid FROM gp_distribution_policy WHERE age(xmin) <= own_age
                               AND (numsegments > target OR ${IS_IN_TRANSIT}));
        IF coalesce(candidates, '{}') = '{}' THEN RETURN; END IF;
        own_transactions := ARRAY(SELECT transactionid FROM pg_locks WHERE pid = pg_backend_pid() AND gp_segment_id = -1
                                     AND locktype = 'transactionid' AND mode = 'ExclusiveLock');
        FOR born IN ${ownTables(dialect)} LOOP
          width := CASE WHEN born.is_temporary OR NOT EXISTS (${widerTrees(dialect, 'target')}) THEN least(born.width, target) ELSE born.width END;
          CONTINUE WHEN width = born.width AND NOT born.is_in_transit;
          EXECUTE format('SELECT EXISTS (SELECT 1 FROM ONLY %s)', born.name) INTO has_rows;
          has_rows := has_rows AND NOT born.is_replicated;
          IF has_rows THEN
            CONTINUE WHEN born.is_in_transit OR NOT ${IS_BARE};
            CONTINUE WHEN pg_table_size(born.oid) > ${MOST_BYTES_TO_MOVE};
            leaving := format('ONLY %s WHERE gp_segment_id >= %s', born.name, CASE WHEN EXISTS (
              SELECT 1 FROM ${SCHEMA}.own_key(born.oid) JOIN pg_opclass o ON o.oid = class WHERE opcname ~ '^cdbhash_')
              THEN 0 ELSE width END);
            EXECUTE format('CREATE UNLOGGED TABLE %s AS SELECT * FROM %s DISTRIBUTED RANDOMLY', spill, leaving);
            EXECUTE 'DELETE FROM ' || leaving;
          END IF;
          PERFORM ${SCHEMA}.set_policies(ARRAY[born.oid], ARRAY[width], ARRAY[coalesce(numbers, '')], ARRAY[coalesce(classes, '')], true)
             FROM (SELECT string_agg(number::text, ' ' ORDER BY place) AS numbers, string_agg(class::text, ' ' ORDER BY place) AS classes
                     FROM ${SCHEMA}.own_key(born.oid)) key;
          IF has_rows THEN
            EXECUTE format('INSERT INTO %s SELECT * FROM %s', born.name, spill);
            EXECUTE 'DROP TABLE ' || spill;
          END IF;
        END LOOP;
      END`,
  });

/** The size that new tables were last steered to. Undefined if there is no transit schema. */
export async function readSteering(session: Session): Promise<{ schema: number; target: number | null } | undefined> {
  const [found] = await session.query<{ schema: number; isSteered: boolean }>(
    `SELECT oid AS schema, EXISTS (SELECT 1 FROM pg_proc WHERE pronamespace = n.oid AND proname = 'target_size') AS "isSteered"
       FROM pg_namespace n WHERE nspname = '${SCHEMA}' AND nspowner IN (SELECT oid FROM pg_roles WHERE rolsuper)`,
  );
  if (!found) return undefined;
  return {
    schema: found.schema,
    target: found.isSteered ? await queryValue(session, `SELECT ${SCHEMA}.target_size()`) : null,
  };
}

/** From now on, the database's new tables span at most so many segments. Call outside a transaction. */
export async function steerNewTables(session: Session, dialect: Dialect, segmentCount: number): Promise<void> {
  await ensureObjects(session, [...CATALOG_EDITS, OWN_KEY, targetSize(undefined, undefined), settleNewTables(dialect)]);
  const { schema, target } = (await readSteering(session))!;
  if (target === segmentCount) return;
  const [, statements] = targetSize(schema, segmentCount);
  await changeSchema(session, () => session.execute(statements));
}
