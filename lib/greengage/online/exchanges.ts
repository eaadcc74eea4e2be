// EXCHANGE PARTITION and ATTACH PARTITION demand that the table which comes in has the policy of the partitioned one. While
// that one is in transit, no table at rest has. So an event trigger gives it to the table, just before the command.
//
// That moves no row. It is done only if the table has the same key, and its rows lie where the policy allows: where writes go,
// or, without a unique index, where strays may be. The protocol then takes it for a leaf that has yet to move.
//
// A trigger is not told what a command is about, so it looks for the two names in the text. If it finds none, the command
// fails as it would have. If it finds the wrong ones, a table enters transit for nothing, and is brought back like any other.
import type { Session } from '../../postgres/session.js';
import { SCHEMA, TRANSIT_CLASSES } from '../resize/transit-schema.js';
import { CATALOG_EDITS } from './catalog-edits.js';
import { ensureObjects, eventTrigger, plpgsql } from './schema.js';
import { OWN_KEY } from './transit-classes.js';

const WORD = String.raw`(?:"(?:[^"\n]|"")+"|[\w$]+)`;
const NAME = String.raw`(${WORD}(?:\s*\.\s*${WORD})?)`;
const COMMAND = String.raw`alter\s+table\s+(?:if\s+exists\s+)?(?:only\s+)?${NAME}[^;]*\m(with\s+table|attach\s+partition)\s+${NAME}`;

const keyOf = (relation: string): string =>
  `ARRAY(SELECT quote_ident(attname) || ' ' || class FROM ${SCHEMA}.own_key(${relation})
           JOIN pg_attribute ON attrelid = ${relation} AND attnum = number ORDER BY place)`;

/** SQL for the `Routes` of a row of gp_distribution_policy. Null at rest. */
const routesOf = (policy: string): string =>
  `(SELECT obj_description(oid, 'pg_opclass')::json -> 'routes' FROM (${TRANSIT_CLASSES}) classes
     WHERE oid = ${policy}.distclass[array_upper(${policy}.distclass, 1)])`;

/** Anybody may call it. The lock shows the caller's right to the table, and that the table has no older plan. */
const ADOPT = plpgsql({
  name: 'adopt',
  parameters: 'parent oid, newcomer oid',
  returns: 'void',
  runsAs: 'superuser',
  isPublic: true,
  body: `DECLARE wanted record; own record; routes json; own_routes json; own_segments int; strays text; segments int; numbers text; are_null text; has_nulls boolean;
    BEGIN
      SELECT * INTO wanted FROM gp_distribution_policy WHERE localoid = parent;
      SELECT * INTO own FROM gp_distribution_policy WHERE localoid = newcomer AND policytype = 'p'
         AND numsegments <= wanted.numsegments;
      routes := ${routesOf('wanted')};
      own_routes := ${routesOf('own')};
      IF own.distclass::text = wanted.distclass::text AND own.numsegments = wanted.numsegments THEN RETURN; END IF;
      IF own.localoid IS NULL OR routes IS NULL OR ${keyOf('parent')} IS DISTINCT FROM ${keyOf('newcomer')}
         OR (SELECT relkind FROM pg_class WHERE oid = newcomer) <> 'r'
         OR EXISTS (SELECT 1 FROM pg_inherits WHERE newcomer IN (inhrelid, inhparent))
         OR NOT EXISTS (SELECT 1 FROM pg_locks WHERE pid = pg_backend_pid() AND gp_segment_id = -1
                           AND locktype = 'relation' AND relation = newcomer AND mode = 'AccessExclusiveLock')
      THEN RETURN; END IF;

      segments := coalesce((routes #>> '{writes,segments}')::int, wanted.numsegments);
      IF NOT EXISTS (SELECT 1 FROM pg_index WHERE indrelid = newcomer AND (indisunique OR indisexclusion)) THEN
        strays := routes ->> 'strays';
      END IF;
      own_segments := coalesce((own_routes #>> '{writes,segments}')::int, own.numsegments);
      IF NOT (CASE strays WHEN 'anywhere' THEN true
              WHEN 'departing' THEN own_segments >= segments AND (own_routes #>> '{writes,column}') IS NULL
                                    AND (own_routes ->> 'strays') IS DISTINCT FROM 'anywhere'
              ELSE own_routes IS NULL AND own_segments = segments AND (routes #>> '{writes,column}') IS NULL END)
      THEN RETURN; END IF;

      SELECT string_agg(mine.attnum::text, ' ' ORDER BY at), string_agg(format('%I IS NULL', mine.attname), ' AND ')
        INTO numbers, are_null
        FROM generate_subscripts(wanted.distkey, 1) at
        JOIN pg_attribute theirs ON theirs.attrelid = parent AND theirs.attnum = wanted.distkey[at]
        JOIN pg_attribute mine ON mine.attrelid = newcomer AND mine.attname = theirs.attname AND mine.atttypid = theirs.atttypid
      HAVING count(*) = array_length(wanted.distkey, 1);
      IF numbers IS NULL THEN RETURN; END IF;
      -- See null-keys.ts.
      IF routes ->> 'hashing' <> 'jump' THEN
        EXECUTE format('SELECT ${SCHEMA}.has_ever_had(%L)', format('ONLY %s WHERE %s', newcomer::regclass, are_null)) INTO has_nulls;
        IF has_nulls THEN RETURN; END IF;
      END IF;
      PERFORM ${SCHEMA}.set_policies(ARRAY[newcomer], ARRAY[wanted.numsegments], ARRAY[numbers], ARRAY[wanted.distclass::text], true);
    END`,
});

/** Only SET takes a setting to the segments. */
const HAS_EVER_HAD = plpgsql({
  name: 'has_ever_had',
  parameters: 'source text',
  returns: 'boolean',
  body: `DECLARE is_there boolean;
    BEGIN
      SET LOCAL gp_select_invisible = on;
      EXECUTE format('SELECT EXISTS (SELECT 1 FROM %s)', source) INTO is_there;
      SET LOCAL gp_select_invisible = off;
      RETURN is_there;
    END`,
});

/** It runs as the user, so that names mean what they do in the command. It takes the locks that the command will. */
const PREPARE_EXCHANGES = eventTrigger('ddl_command_start', ['ALTER TABLE'], {
  name: 'prepare_exchanges',
  runsAs: 'the user',
  body: `DECLARE callers text; names text[]; parent oid; newcomer oid;
    BEGIN
      GET DIAGNOSTICS callers = PG_CONTEXT;
      FOR names IN SELECT regexp_matches(current_query() || ';' || callers, $pattern$${COMMAND}$pattern$, 'gi') LOOP
        EXECUTE format('SELECT to_regclass(%L)::oid, to_regclass(%L)::oid', names[1], names[3]) INTO parent, newcomer;
        CONTINUE WHEN 2 <> (SELECT count(*) FROM pg_catalog.pg_class WHERE oid IN (parent, newcomer) AND relkind IN ('r', 'p')
                               AND pg_has_role(relowner, 'USAGE'));
        EXECUTE format('LOCK TABLE ONLY %s IN %s MODE', parent::regclass,
                       CASE WHEN names[2] ~* '^with' THEN 'ACCESS EXCLUSIVE' ELSE 'SHARE UPDATE EXCLUSIVE' END);
        EXECUTE format('LOCK TABLE ONLY %s IN ACCESS EXCLUSIVE MODE', newcomer::regclass);
        PERFORM ${SCHEMA}.adopt(parent, newcomer);
      END LOOP;
    END`,
});

/** Call outside a transaction. */
export const allowExchanges = (session: Session): Promise<void> =>
  ensureObjects(session, [...CATALOG_EDITS, OWN_KEY, HAS_EVER_HAD, ADOPT, PREPARE_EXCHANGES]);
