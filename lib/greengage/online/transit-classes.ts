// The operator classes of tables in transit. They live in a schema of their own, and each has its definition as its
// comment. So a policy says by itself what its key was, also in a copy of the table or in a restored backup.
import { createHash } from 'node:crypto';
import { Refusal } from '../../base/errors.js';
import { escapeLiteral, inTransaction, type Session } from '../../postgres/session.js';
import { silenceEventTriggers } from '../resize/event-triggers.js';
import { takeTurn } from '../resize/locks.js';
import { segmentOfBody } from './jump-hash.js';
import { SCHEMA, hashFunctionBody, segmentFunction, type KeyPosition, type Routes } from './routing.js';

/** How a key column is hashed at rest. Names are qualified and quoted. */
export interface OwnHash {
  readonly opclass: string;
  /** The type of the function's argument. */
  readonly type: string;
  /** For a built-in function its C symbol, since many are declared for another type than the one that they serve. */
  readonly symbol: string | null;
  readonly function: string;
}

export interface KeyClass extends KeyPosition {
  readonly own: OwnHash;
  readonly routes: Routes;
  /** Set in a class that one move has made for itself. It refuses writes until that move commits. */
  readonly closedBy?: string;
}

/** For a column that a policy lists only while in transit. It adds nothing to the hash. */
export interface FillerClass {
  readonly filler: string;
}

export type TransitClass = KeyClass | FillerClass;

/** SQL for the OIDs of all transit classes. */
export const TRANSIT_CLASSES = `SELECT o.oid FROM pg_catalog.pg_opclass o JOIN pg_catalog.pg_namespace n ON n.oid = opcnamespace
                                 WHERE nspname = '${SCHEMA}'`;

const digest = (value: unknown): string =>
  createHash('sha256').update(JSON.stringify(value)).digest('hex').slice(0, 24);

const nameOf = (definition: TransitClass): string =>
  `${'routes' in definition && definition.routes.strays ? 'strays' : 'class'}_${digest(definition)}`;

const typeOf = (definition: TransitClass): string => ('filler' in definition ? definition.filler : definition.own.type);

export const ownHashFunction = (own: OwnHash): string => (own.symbol ? `${SCHEMA}.hash_${digest(own)}` : own.function);

const defineFunction = (name: string, type: string, language: string, body: string): string =>
  `CREATE OR REPLACE FUNCTION ${name}(${type}) RETURNS int4 STABLE STRICT LANGUAGE ${language} AS ${escapeLiteral(body)};
   GRANT EXECUTE ON FUNCTION ${name}(${type}) TO PUBLIC`;

const REFUSE_WRITES = `BEGIN RAISE EXCEPTION USING ERRCODE = 'serialization_failure',
  MESSAGE = 'A resize was moving this table, and its commit has not arrived.',
  HINT = 'Try again. If the resize has stopped, resume it with ggrebalance.'; END`;

function defineHashFunction(name: string, definition: TransitClass): string {
  const define = (language: string, body: string): string => defineFunction(name, typeOf(definition), language, body);
  if ('filler' in definition) return define('plpgsql', 'BEGIN RETURN 0; END');
  const { own, routes, closedBy } = definition;
  if (closedBy) return define('plpgsql', REFUSE_WRITES);
  if (own.symbol && routes.writes === 'whole' && !routes.moveTo) return define('internal', own.symbol);
  return define('plpgsql', hashFunctionBody(routes, definition, `${ownHashFunction(own)}($1)`));
}

const describe = (name: string, definition: TransitClass): string =>
  `COMMENT ON OPERATOR CLASS ${name} USING hash IS ${escapeLiteral(JSON.stringify(definition))}`;

/** Version 6 would build a unique index one segment at a time, and not see that a stray has a twin elsewhere. */
const REFUSE_UNIQUE_INDEXES = `DECLARE indexes oid[] := ARRAY(
  SELECT indexrelid FROM pg_catalog.pg_index JOIN pg_catalog.gp_distribution_policy ON localoid = indrelid
   WHERE (indisunique OR indisexclusion) AND distclass::oid[] && ARRAY(${TRANSIT_CLASSES} AND opcname ~ '^strays_'));
BEGIN
  IF indexes = '{}' THEN RETURN; END IF;
  -- A new index is locked by the session that has built it.
  IF EXISTS (SELECT 1 FROM pg_catalog.pg_locks WHERE pid = pg_catalog.pg_backend_pid() AND gp_segment_id = -1
                AND locktype = 'relation' AND relation = ANY (indexes) AND mode = 'AccessExclusiveLock')
  THEN RAISE EXCEPTION USING ERRCODE = 'object_not_in_prerequisite_state',
    MESSAGE = 'A resize is moving this table, so it cannot be given a unique index.', HINT = 'Try again once it has moved.';
  END IF;
END`;

const CREATE_SCHEMA = `CREATE SCHEMA ${SCHEMA};
  GRANT USAGE ON SCHEMA ${SCHEMA} TO PUBLIC;
  COMMENT ON SCHEMA ${SCHEMA} IS 'Tables that ggflow is resizing need this schema. Do not drop it.';
  CREATE FUNCTION ${SCHEMA}.refuse_unique_indexes() RETURNS event_trigger LANGUAGE plpgsql AS ${escapeLiteral(REFUSE_UNIQUE_INDEXES)};
  CREATE EVENT TRIGGER ${SCHEMA} ON ddl_command_end WHEN TAG IN ('CREATE INDEX', 'ALTER TABLE')
    EXECUTE PROCEDURE ${SCHEMA}.refuse_unique_indexes()`;

/** The statements that make what these classes need, by the name of what each makes, in order. */
function objectsFor(definitions: readonly TransitClass[], segmentCounts: readonly number[]): Map<string, string> {
  const objects = new Map([[SCHEMA, CREATE_SCHEMA]]);
  const needSegments = (segments: number): void => {
    const name = segmentFunction(segments);
    objects.set(name, defineFunction(name, 'int8', 'plpgsql', segmentOfBody(segments)));
  };
  segmentCounts.forEach(needSegments);
  for (const definition of definitions) {
    const name = `${SCHEMA}.${nameOf(definition)}`;
    if (objects.has(name)) continue;
    if ('own' in definition) {
      const { own, routes } = definition;
      const ownHash = ownHashFunction(own);
      if (own.symbol) objects.set(ownHash, defineFunction(ownHash, own.type, 'internal', own.symbol));
      for (const route of [routes.writes, routes.moveTo]) if (typeof route === 'object') needSegments(route.segments);
    }
    const type = typeOf(definition);
    objects.set(
      name,
      `${defineHashFunction(name, definition)};
       CREATE OPERATOR CLASS ${name} FOR TYPE ${type} USING hash AS FUNCTION 1 ${name}(${type});
       ${describe(name, definition)}`,
    );
  }
  return objects;
}

/** The schema and its functions. A class has the name of its function. */
async function existingObjects(session: Session): Promise<Set<string>> {
  const [schema] = await session.query<{ isTrusted: boolean; functions: string[] }>(
    `SELECT rolsuper AS "isTrusted", ARRAY(SELECT proname::text FROM pg_proc WHERE pronamespace = n.oid) AS functions
       FROM pg_namespace n JOIN pg_roles r ON r.oid = nspowner WHERE nspname = '${SCHEMA}'`,
  );
  if (schema?.isTrusted === false) {
    throw new Refusal(`The schema ${SCHEMA} does not belong to a superuser, and ggflow needs that name. Rename it.`);
  }
  return new Set(schema && [SCHEMA, ...schema.functions.map((name) => `${SCHEMA}.${name}`)]);
}

/**
 * Creates those of the classes that are missing, and the functions that find a row's place among so many segments.
 * Returns how to get a class's OID. Call outside a transaction.
 */
export async function ensureClasses(
  session: Session,
  definitions: readonly TransitClass[],
  segmentCounts: readonly number[] = [],
): Promise<(definition: TransitClass) => number> {
  const objects = [...objectsFor(definitions, segmentCounts)];
  const missing = async (): Promise<string[]> => {
    const existing = await existingObjects(session);
    return objects.filter(([name]) => !existing.has(name)).map(([, statements]) => statements);
  };
  if ((await missing()).length > 0) {
    await inTransaction(session, async () => {
      await takeTurn(session);
      const restoreEventTriggers = await silenceEventTriggers(session);
      for (const statements of await missing()) await session.execute(statements);
      await restoreEventTriggers();
    });
  }
  const classes = await session.query<{ name: string; oid: number }>(
    `SELECT opcname AS name, o.oid FROM pg_opclass o JOIN pg_namespace n ON n.oid = opcnamespace WHERE nspname = '${SCHEMA}'`,
  );
  const oids = new Map(classes.map(({ name, oid }) => [name, oid]));
  return (definition) => oids.get(nameOf(definition))!;
}

/** SQL that gives a closed class its routes. It belongs in the move's transaction. */
export function openClass(closed: KeyClass, routes: Routes): string {
  const name = `${SCHEMA}.${nameOf(closed)}`;
  const opened = { ...closed, routes, closedBy: undefined };
  return `${defineHashFunction(name, opened)}; ${describe(name, opened)}`;
}

export async function readClasses(session: Session): Promise<Map<number, TransitClass>> {
  const classes = await session.query<{ oid: number; definition: TransitClass }>(
    `SELECT oid, obj_description(oid, 'pg_opclass')::json AS definition FROM (${TRANSIT_CLASSES}) classes`,
  );
  return new Map(classes.map(({ oid, definition }) => [oid, definition]));
}
