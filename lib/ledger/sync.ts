// What syncs keep in the cluster: how far each mirrored table has got, and the notes that pass between the steps of a run.
import { Refusal, codeOf } from '../base/errors.js';
import { ensureOwnSchema } from '../postgres/own-schema.js';
import { hasRelation } from '../postgres/relations.js';
import { inTransaction, type Session } from '../postgres/session.js';

const FORMAT = 1;
const UNIQUE_VIOLATION = '23505';

// Plain PostgreSQL 9.4. On a cluster each table is distributed by its primary key.
const TABLES = {
  mirror: '(target text PRIMARY KEY, database text NOT NULL, format int NOT NULL, state text NOT NULL)',
  sync_note: '(run text, name text, body text NOT NULL, PRIMARY KEY (run, name))',
};

export async function ensureSyncLedger(ledger: Session): Promise<void> {
  for (const [name, definition] of Object.entries(TABLES))
    await ensureOwnSchema(ledger, 'ggflow', { name, definition });
}

/** By the identity of the Iceberg table. */
export async function readMirrors<State>(ledger: Session, database: string): Promise<Map<string, State>> {
  if (!(await hasRelation(ledger, 'ggflow.mirror'))) return new Map();
  const rows = await ledger.query<{ target: string; format: number; state: string }>(
    'SELECT target, format, state FROM ggflow.mirror WHERE database = $1',
    [database],
  );
  if (rows.some(({ format }) => format !== FORMAT))
    throw new Refusal('A later release has synced here. Upgrade ggflow.');
  return new Map(rows.map(({ target, state }) => [target, JSON.parse(state) as State]));
}

/** An undefined state forgets the table. */
export async function saveMirrors(
  ledger: Session,
  database: string,
  states: ReadonlyMap<string, object | undefined>,
): Promise<void> {
  if (states.size === 0) return;
  const kept = [...states].filter(([, state]) => state);
  await inTransaction(ledger, async () => {
    await ledger.execute('LOCK TABLE ggflow.mirror IN EXCLUSIVE MODE');
    await ledger.execute('DELETE FROM ggflow.mirror WHERE target IN (SELECT unnest($1::text[]))', [[...states.keys()]]);
    await ledger.execute(`INSERT INTO ggflow.mirror SELECT unnest($1::text[]), $2, ${FORMAT}, unnest($3::text[])`, [
      kept.map(([target]) => target),
      database,
      kept.map(([, state]) => JSON.stringify(state)),
    ]);
  });
}

/** All or none, and none if one of the names is taken: a note never changes, whichever attempt of a step wrote it. */
export async function writeNotes(
  ledger: Session,
  run: string,
  notes: Readonly<Record<string, unknown>>,
): Promise<void> {
  const bodies = Object.values(notes).map((note) => JSON.stringify(note));
  await ledger
    .execute('INSERT INTO ggflow.sync_note SELECT $1, unnest($2::text[]), unnest($3::text[])', [
      run,
      Object.keys(notes),
      bodies,
    ])
    .catch((error: unknown) => {
      if (codeOf(error) !== UNIQUE_VIOLATION) throw error;
    });
}

/** The notes whose names begin with `prefix`, by the rest of their names, in that order. */
export async function readNotes<Note>(ledger: Session, run: string, prefix: string): Promise<Map<string, Note>> {
  const rows = await ledger.query<{ name: string; body: string }>(
    'SELECT name, body FROM ggflow.sync_note WHERE run = $1 AND left(name, length($2)) = $2 ORDER BY name COLLATE "C"',
    [run, prefix],
  );
  return new Map(rows.map(({ name, body }) => [name.slice(prefix.length), JSON.parse(body) as Note]));
}

export async function dropNotes(ledger: Session, runs: readonly string[]): Promise<void> {
  await ledger.execute('DELETE FROM ggflow.sync_note WHERE run = ANY ($1::text[])', [runs]);
}
