// The schema that holds the transit classes and our functions, in each database that has tables in transit.
import { Refusal } from '../../base/errors.js';
import { escapeLiteral, inTransaction, type Session } from '../../postgres/session.js';
import { silenceEventTriggers } from '../resize/event-triggers.js';
import { takeTurn } from '../resize/locks.js';
import { SCHEMA } from '../resize/transit-schema.js';

/** Functions, each with what belongs to it: the statements that make it, by its qualified name, in order of need. */
export type SchemaObjects = Iterable<readonly [name: string, statements: string]>;

export interface Routine {
  readonly name: string;
  /** Each with its name and type. */
  readonly parameters?: string;
  readonly returns: string;
  readonly attributes?: string;
  /** Whose rights and search path it has. By default it has the caller's rights, and a path that no user can change. */
  readonly runsAs?: 'superuser' | 'the user';
  /** Whether any role may call it. */
  readonly isPublic?: boolean;
  readonly body: string;
}

const SAFE_PATH = 'SET search_path = pg_catalog, pg_temp';
const ATTRIBUTES = {
  caller: SAFE_PATH,
  // Its own statements must fire no event trigger.
  superuser: `SECURITY DEFINER ${SAFE_PATH} SET session_replication_role = replica`,
  'the user': '',
};

/** pg_dump of Greenplum 7.0 loses a function's settings. With a superuser's rights, it must then do nothing. */
const guarded = (body: string): string =>
  `BEGIN IF pg_catalog.current_setting('session_replication_role') OPERATOR(pg_catalog.=) 'replica' THEN ${body}; END IF; END`;

export function plpgsql(routine: Routine): [name: string, statements: string] {
  const { parameters = '', returns, attributes = '', runsAs = 'caller', isPublic } = routine;
  const name = `${SCHEMA}.${routine.name}`;
  const signature = `FUNCTION ${name}(${parameters})`;
  const body = runsAs === 'superuser' ? guarded(routine.body) : routine.body;
  return [
    name,
    `CREATE OR REPLACE ${signature} RETURNS ${returns} LANGUAGE plpgsql ${attributes} ${ATTRIBUTES[runsAs]}
       SET optimizer = off AS ${escapeLiteral(body)};
     ${isPublic ? `GRANT EXECUTE ON ${signature} TO PUBLIC` : `REVOKE ALL ON ${signature} FROM PUBLIC`}`,
  ];
}

/** A function that an event trigger of the same name calls. */
export function eventTrigger(event: string, tags: readonly string[], routine: Omit<Routine, 'returns'>) {
  const [name, statements] = plpgsql({ ...routine, returns: 'event_trigger' });
  const trigger = `${SCHEMA}_${routine.name}`;
  return [
    name,
    `${statements}; DROP EVENT TRIGGER IF EXISTS ${trigger}; CREATE EVENT TRIGGER ${trigger} ON ${event}
                    WHEN TAG IN (${tags.map(escapeLiteral).join(', ')}) EXECUTE PROCEDURE ${name}()`,
  ] as const;
}

/** Runs DDL of ours in a transaction of its own, unseen by users' event triggers. */
export const changeSchema = (session: Session, change: () => Promise<unknown>): Promise<void> =>
  inTransaction(session, async () => {
    await takeTurn(session);
    const restoreEventTriggers = await silenceEventTriggers(session);
    await change();
    await restoreEventTriggers();
  });

const CREATE_SCHEMA = `CREATE SCHEMA ${SCHEMA};
  GRANT USAGE ON SCHEMA ${SCHEMA} TO PUBLIC;
  COMMENT ON SCHEMA ${SCHEMA} IS 'Tables that ggflow is resizing need this schema. Do not drop it.'`;

/** The names of the schema and its functions, but for those that have lost their trigger or settings. Hash functions are strict. */
async function existingObjects(session: Session): Promise<Set<string>> {
  const [schema] = await session.query<{ isTrusted: boolean; functions: string[] | null }>(
    `SELECT rolsuper AS "isTrusted", ARRAY(
              SELECT proname::text FROM pg_proc f WHERE pronamespace = n.oid AND (proisstrict OR proconfig IS NOT NULL)
                 AND (prorettype <> 'event_trigger'::regtype OR f.oid IN (SELECT evtfoid FROM pg_event_trigger))) AS functions
       FROM pg_namespace n JOIN pg_roles r ON r.oid = nspowner WHERE nspname = '${SCHEMA}'`,
  );
  if (schema?.isTrusted === false) {
    throw new Refusal(`The schema ${SCHEMA} does not belong to a superuser, and ggflow needs that name. Rename it.`);
  }
  return new Set(schema && [SCHEMA, ...(schema.functions ?? []).map((name) => `${SCHEMA}.${name}`)]);
}

/** Creates the schema and those of the objects that are missing. Call outside a transaction. */
export async function ensureObjects(session: Session, objects: SchemaObjects): Promise<void> {
  const wanted = [...new Map([[SCHEMA, CREATE_SCHEMA], ...objects])];
  const missing = async (): Promise<string[]> => {
    const existing = await existingObjects(session);
    return wanted.filter(([name]) => !existing.has(name)).map(([, statements]) => statements);
  };
  if ((await missing()).length === 0) return;
  await changeSchema(session, async () => {
    for (const statements of await missing()) await session.execute(statements);
  });
}
