// The operator classes of tables in transit. Each has its definition as its comment. So a policy says by itself what its
// key was, also in a copy of the table or in a restored backup.
import { createHash } from 'node:crypto';
import { escapeLiteral, type Session } from '../../postgres/session.js';
import { SCHEMA, TRANSIT_CLASSES } from '../resize/transit-schema.js';
import { CATALOG_EDITS } from './catalog-edits.js';
import { segmentOfBody } from './jump-hash.js';
import { hashLeadingTo, routedHash, segmentFunction, type KeyPosition, type Routes } from './routing.js';
import { ensureObjects, eventTrigger, plpgsql, type SchemaObjects } from './schema.js';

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
}

/** For a column that a policy lists only while in transit. It adds nothing to the hash. */
export interface FillerClass {
  readonly filler: string;
}

/** Deals rows out among some segments by chance. Only for a move's own plans: others may hash a row twice. */
export interface DealingClass {
  readonly dealer: string;
  readonly first: number;
  readonly segments: number;
}

export type TransitClass = KeyClass | FillerClass | DealingClass;

const digest = (value: unknown): string =>
  createHash('sha256').update(JSON.stringify(value)).digest('hex').slice(0, 24);

const nameOf = (definition: TransitClass): string =>
  `${'routes' in definition && definition.routes.strays ? 'strays' : 'class'}_${digest(definition)}`;

export const ownHashFunction = (own: OwnHash): string => (own.symbol ? `${SCHEMA}.hash_${digest(own)}` : own.function);

const defineFunction = (name: string, type: string, language: string, body: string): string =>
  `CREATE FUNCTION ${name}(${type}) RETURNS int4 STABLE STRICT LANGUAGE ${language} AS ${escapeLiteral(body)};
   GRANT EXECUTE ON FUNCTION ${name}(${type}) TO PUBLIC`;

function hashFunctionOf(definition: TransitClass): { type: string; language: string; body: string } {
  const returning = (type: string, hash: string) => ({ type, language: 'plpgsql', body: `BEGIN RETURN ${hash}; END` });
  if ('filler' in definition) return returning(definition.filler, '0');
  if ('dealer' in definition) {
    const { dealer, first, segments } = definition;
    return returning(dealer, hashLeadingTo(`${first} + floor(random() * ${segments - first})::int4`, segments));
  }
  const { own, routes } = definition;
  if (own.symbol && routes.writes === 'whole') return { type: own.type, language: 'internal', body: own.symbol };
  return returning(own.type, routedHash(routes, definition, `${ownHashFunction(own)}($1)`));
}

/** Version 6 would build a unique index one segment at a time, and not see that a stray has a twin elsewhere. */
const REFUSE_UNIQUE_INDEXES = eventTrigger('ddl_command_end', ['CREATE INDEX', 'ALTER TABLE'], {
  name: 'refuse_unique_indexes',
  body: `DECLARE indexes oid[] := ARRAY(
      SELECT indexrelid FROM pg_index JOIN gp_distribution_policy ON localoid = indrelid
       WHERE (indisunique OR indisexclusion) AND distclass::oid[] && ARRAY(${TRANSIT_CLASSES} AND opcname ~ '^strays_'));
    BEGIN
      IF coalesce(indexes, '{}') = '{}' THEN RETURN; END IF;
      -- A new index is locked by the session that has built it.
      IF EXISTS (SELECT 1 FROM pg_locks WHERE pid = pg_backend_pid() AND gp_segment_id = -1
                    AND locktype = 'relation' AND relation = ANY (indexes) AND mode = 'AccessExclusiveLock')
      THEN RAISE EXCEPTION USING ERRCODE = 'object_not_in_prerequisite_state',
        MESSAGE = 'A resize is moving this table, so it cannot be given a unique index.', HINT = 'Try again once it has moved.';
      END IF;
    END`,
});

/** For triggers: the key that a table has at rest, if it is in transit, and else the one that it has. */
export const OWN_KEY = plpgsql({
  name: 'own_key',
  parameters: 'relation oid',
  returns: 'TABLE (place int, number int2, class oid)',
  body: `BEGIN RETURN QUERY
      SELECT at, distkey[at], coalesce(
               (SELECT o.oid FROM pg_opclass o JOIN pg_namespace n ON n.oid = opcnamespace JOIN pg_am a ON a.oid = opcmethod
                 WHERE amname = 'hash' AND quote_ident(nspname) || '.' || quote_ident(opcname) = definition #>> '{own,opclass}'),
               distclass[at])
        FROM (SELECT *, (SELECT obj_description(oid, 'pg_opclass')::json FROM (${TRANSIT_CLASSES}) c WHERE oid = distclass[at])
                        AS definition
                FROM (SELECT *, generate_subscripts(distkey, 1) AS at FROM gp_distribution_policy WHERE localoid = relation) p) listed
       WHERE definition IS NULL OR definition #>> '{routes,hashing}' <> 'random';
    END`,
});

function* objectsFor(definitions: readonly TransitClass[], segmentCounts: readonly number[]): SchemaObjects {
  const segmentOf = (segments: number) => {
    const name = segmentFunction(segments);
    return [name, defineFunction(name, 'int8', 'plpgsql', segmentOfBody(segments))] as const;
  };
  yield* [...CATALOG_EDITS, REFUSE_UNIQUE_INDEXES, ...[...new Set(segmentCounts)].map(segmentOf)];
  for (const [name, definition] of new Map(definitions.map((each) => [`${SCHEMA}.${nameOf(each)}`, each]))) {
    if ('own' in definition) {
      const { own, routes } = definition;
      if (own.symbol)
        yield [ownHashFunction(own), defineFunction(ownHashFunction(own), own.type, 'internal', own.symbol)];
      if (routes.writes !== 'whole') yield segmentOf(routes.writes.segments);
    }
    const { type, language, body } = hashFunctionOf(definition);
    yield [
      name,
      `${defineFunction(name, type, language, body)};
       CREATE OPERATOR CLASS ${name} FOR TYPE ${type} USING hash AS FUNCTION 1 ${name}(${type});
       COMMENT ON OPERATOR CLASS ${name} USING hash IS ${escapeLiteral(JSON.stringify(definition))}`,
    ];
  }
}

/** Finds the OID of a transit class, or of the class that a column has at rest. */
export type ClassFinder = (definition: TransitClass | OwnHash) => number;

/**
 * Creates those of the classes that are missing, and the functions that find a row's place among so many segments. Call
 * outside a transaction.
 */
export async function ensureClasses(
  session: Session,
  definitions: readonly TransitClass[],
  segmentCounts: readonly number[] = [],
): Promise<ClassFinder> {
  await ensureObjects(session, objectsFor(definitions, segmentCounts));
  const classes = await session.query<{ name: string; oid: number }>(
    `SELECT quote_ident(nspname) || '.' || quote_ident(opcname) AS name, o.oid FROM pg_opclass o
       JOIN pg_namespace n ON n.oid = opcnamespace JOIN pg_am a ON a.oid = opcmethod WHERE amname = 'hash'`,
  );
  const oids = new Map(classes.map(({ name, oid }) => [name, oid]));
  return (definition) => {
    const name = 'opclass' in definition ? definition.opclass : `${SCHEMA}.${nameOf(definition)}`;
    if (oids.has(name)) return oids.get(name)!;
    throw new Error(`The operator class ${name} was renamed or dropped while a table needed it. Put it back.`);
  };
}

export async function readClasses(session: Session): Promise<Map<number, TransitClass>> {
  const classes = await session.query<{ oid: number; definition: TransitClass }>(
    `SELECT oid, obj_description(oid, 'pg_opclass')::json AS definition FROM (${TRANSIT_CLASSES}) classes`,
  );
  return new Map(classes.map(({ oid, definition }) => [oid, definition]));
}
