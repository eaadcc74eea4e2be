// What has been offloaded from the tables of a database. A row changes in the transaction that changes its table.
import { Refusal } from '../base/errors.js';
import { ensureOwnSchema } from '../postgres/own-schema.js';
import { hasRelation } from '../postgres/relations.js';
import { inTransaction, type Session } from '../postgres/session.js';
import { TAKE_TURN, ensureGatewayTables, makePrivate } from './gateway-tables.js';

const FORMAT = 1;

// A regclass follows a rename, and a dump and restore.
const DEFINITION = `(
  id text PRIMARY KEY, format int NOT NULL, root regclass NOT NULL, external regclass, view regclass,
  state text NOT NULL, holder text NOT NULL, definition text NOT NULL)`;

/** lib/transfer/offload/piece.ts tells what each means. */
export type OffloadState = 'writing' | 'discarded' | 'exchanged' | 'cold' | 'recalling' | 'recalled';

export interface OffloadRecord<Definition> {
  readonly id: string;
  readonly root: number;
  readonly external: number | null;
  readonly view: number | null;
  readonly state: OffloadState;
  /** The run that works on it, or that last did. */
  readonly holder: string;
  readonly definition: Definition;
}

/** Call outside a transaction. */
export async function ensureOffloadLedger(session: Session): Promise<void> {
  if (await hasRelation(session, 'ggflow.offload')) return;
  await ensureGatewayTables(session);
  await ensureOwnSchema(session, 'ggflow', { name: 'offload', definition: DEFINITION });
  await inTransaction(session, () => session.execute(TAKE_TURN).then(() => makePrivate(session, ['ggflow.offload'])));
}

export async function readOffloads<Definition>(
  session: Session,
  of: { readonly id: string } | { readonly root: number },
): Promise<OffloadRecord<Definition>[]> {
  if (!(await hasRelation(session, 'ggflow.offload'))) return [];
  const rows = await session.query<OffloadRecord<string> & { format: number }>(
    `SELECT id, format, root::oid, external::oid, view::oid, state, holder, definition
       FROM ggflow.offload WHERE ${'id' in of ? 'id' : 'root::oid'} = $1 ORDER BY id`,
    ['id' in of ? of.id : of.root],
  );
  return rows.map(({ format, definition, ...row }) => {
    if (format !== FORMAT) throw new Refusal('The table was offloaded by a later release. Upgrade ggflow.');
    return { ...row, definition: JSON.parse(definition) as Definition };
  });
}

/** Safe to repeat. */
export async function beginOffloadRecord(
  session: Session,
  { id, root, holder, definition }: Pick<OffloadRecord<object>, 'id' | 'root' | 'holder' | 'definition'>,
): Promise<void> {
  if ((await readOffloads(session, { id })).length > 0) return;
  await session.execute(`INSERT INTO ggflow.offload VALUES ($1, ${FORMAT}, $2::oid, NULL, NULL, 'writing', $3, $4)`, [
    id,
    root,
    holder,
    JSON.stringify(definition),
  ]);
}

/** Throws if the record no longer has the state and the holder that it had. */
export async function changeOffload<Definition>(
  session: Session,
  record: OffloadRecord<Definition>,
  change: Partial<OffloadRecord<Definition>>,
): Promise<OffloadRecord<Definition>> {
  const next = { ...record, ...change };
  const changed = await session.execute(
    `UPDATE ggflow.offload SET state = $4, holder = $5, external = $6::oid, view = $7::oid, definition = $8
      WHERE id = $1 AND state = $2 AND holder = $3`,
    [
      record.id,
      record.state,
      record.holder,
      next.state,
      next.holder,
      next.external,
      next.view,
      JSON.stringify(next.definition),
    ],
  );
  if (changed === 0) throw takenOver();
  return next;
}

export const takenOver = (): Refusal =>
  new Refusal('Another offload or recall of the table has taken over from this one.');

export async function forgetOffload(session: Session, id: string): Promise<void> {
  await session.execute('DELETE FROM ggflow.offload WHERE id = $1', [id]);
}
