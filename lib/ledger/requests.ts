// Request ids, kept for good: what makes a job happen once, however often it is asked for.
import { createHash, randomBytes } from 'node:crypto';
import { Refusal } from '../base/errors.js';
import { ensureOwnSchema } from '../postgres/own-schema.js';
import { inTransaction, type Session } from '../postgres/session.js';

const FORMAT = 1;
/** The holder of a request that another ledger made. */
const ADOPTED = 'adopted';

// Plain PostgreSQL 9.4. On a cluster the table is distributed by its primary key.
const DEFINITION = `(
  target text, id text, format int NOT NULL, label text NOT NULL, fingerprint text NOT NULL, state text NOT NULL,
  holder text NOT NULL, generation int NOT NULL, token bigint NOT NULL, doubts int NOT NULL, result text,
  created_at timestamptz NOT NULL DEFAULT now(), updated_at timestamptz NOT NULL DEFAULT now(), PRIMARY KEY (target, id))`;

export interface RequestKey {
  /** What the id belongs to, by an identity that a new table of the same name does not share. */
  readonly target: string;
  readonly id: string;
}

/** One run's hold on a request. It lapses when a later run claims the request. */
export interface Claim extends RequestKey {
  readonly generation: number;
}

export interface Request extends RequestKey {
  /** The target's name, for people. */
  readonly label: string;
  /** See `fingerprintOf`. */
  readonly fingerprint: string;
  /** The run that asks. */
  readonly holder: string;
}

export interface RequestRecord<Result = unknown> extends Request, Claim {
  readonly state: 'open' | 'done' | 'abandoned';
  /** A random positive 64-bit number, the same for every run of the request. */
  readonly token: string;
  /** Commits to another system that were begun and are not known to have been rejected. */
  readonly doubts: number;
  readonly result?: Result;
}

/** A digest of the inputs that decide what a request does. Unset ones do not count, so releases can add more. */
export function fingerprintOf(inputs: Readonly<Record<string, string | number | boolean | undefined>>): string {
  const given = Object.entries(inputs).filter(([, value]) => value !== undefined && value !== false);
  return createHash('sha256')
    .update(JSON.stringify(given.sort(([a], [b]) => (a < b ? -1 : 1))))
    .digest('hex');
}

/** Call outside a transaction, before the other functions. The ledger lives in the session's database. */
export const ensureRequestLedger = (session: Session): Promise<void> =>
  ensureOwnSchema(session, 'ggflow', { name: 'request', definition: DEFINITION });

export async function readRequest<Result>(
  session: Session,
  { target, id }: RequestKey,
): Promise<RequestRecord<Result> | undefined> {
  const [row] = await session.query<RequestRecord<string> & { format: number }>(
    `SELECT target, id, format, label, fingerprint, state, holder, generation, token, doubts, result
       FROM ggflow.request WHERE target = $1 AND id = $2`,
    [target, id],
  );
  if (!row) return undefined;
  if (row.format !== FORMAT) throw new Refusal(`Request "${id}" was recorded by a later release. Upgrade ggflow.`);
  return { ...row, result: row.result ? (JSON.parse(row.result) as Result) : undefined };
}

export const reusedRequest = ({ id, label }: Pick<Request, 'id' | 'label'>): Refusal =>
  new Refusal(`Request id "${id}" was used for ${label} with different input. Give this request an id of its own.`);

/** The record of this very request, if there is one. Refuses an id that stands for other input. */
export async function findRequest<Result>(
  session: Session,
  request: Omit<Request, 'holder'>,
): Promise<RequestRecord<Result> | undefined> {
  const record = await readRequest<Result>(session, request);
  const leftNoTrace = record?.state === 'abandoned' && record.doubts === 0;
  if (record && record.fingerprint !== request.fingerprint && !leftNoTrace) throw reusedRequest(request);
  return record;
}

const newToken = (): string => ((randomBytes(8).readBigUInt64BE() >> 1n) | 1n).toString();

async function recordRequest(session: Session, request: Request, token = newToken()): Promise<void> {
  const { target, id, label, fingerprint, holder } = request;
  await session.execute(
    `INSERT INTO ggflow.request (target, id, format, label, fingerprint, state, holder, generation, token, doubts, result)
     VALUES ($1, $2, ${FORMAT}, $3, $4, 'open', $5, 1, $6, 0, NULL)`,
    [target, id, label, fingerprint, holder, token],
  );
}

/** Takes the request for `holder`, from any earlier run, unless it is done. Safe to repeat. */
export function claimRequest<Result>(session: Session, request: Request): Promise<RequestRecord<Result>> {
  const { target, id, fingerprint, holder } = request;
  return inTransaction(session, async () => {
    await session.execute('LOCK TABLE ggflow.request IN EXCLUSIVE MODE');
    const record = await findRequest(session, request);
    if (!record) await recordRequest(session, request);
    else if (record.state !== 'done' && record.holder !== holder) {
      await session.execute(
        `UPDATE ggflow.request SET state = 'open', fingerprint = $3, holder = $4, generation = generation + 1, updated_at = now()
          WHERE target = $1 AND id = $2`,
        [target, id, fingerprint, holder],
      );
    }
    return (await readRequest<Result>(session, request))!;
  });
}

/** Records an open request of another ledger, unless this one has it. That one may have sent a commit, so it is in doubt. */
export function takeUpRequest(session: Session, request: Request, token: string): Promise<void> {
  return inTransaction(session, async () => {
    await session.execute('LOCK TABLE ggflow.request IN EXCLUSIVE MODE');
    if (await readRequest(session, request)) return;
    await recordRequest(session, request, token);
    await beginCommit(session, { ...request, generation: 1 });
  });
}

async function changeIfHeld(session: Session, { target, id, generation }: Claim, change: string): Promise<boolean> {
  const sql = `UPDATE ggflow.request SET ${change}, updated_at = now()
                WHERE target = $1 AND id = $2 AND generation = $3 AND state = 'open'`;
  return (await session.execute(sql, [target, id, generation])) > 0;
}

/** Call before each commit to another system. False means that the claim has lapsed, and the commit must not be sent. */
export const beginCommit = (session: Session, claim: Claim): Promise<boolean> =>
  changeIfHeld(session, claim, 'doubts = doubts + 1');

/** Call once, when a commit that `beginCommit` allowed is known never to land. */
export async function retractCommit(session: Session, { target, id }: RequestKey): Promise<void> {
  await session.execute(
    `UPDATE ggflow.request SET doubts = doubts - 1 WHERE target = $1 AND id = $2 AND state <> 'done' AND doubts > 0`,
    [target, id],
  );
}

/** After this, the claim begins no more commits. */
export const abandonRequest = (session: Session, claim: Claim): Promise<boolean> =>
  changeIfHeld(session, claim, `state = 'abandoned'`);

/** Records what happened, whoever holds the request. The first result stands, and is returned. */
export async function finishRequest<Result extends object>(
  session: Session,
  key: RequestKey,
  result: Result,
): Promise<Result> {
  await session.execute(
    `UPDATE ggflow.request SET state = 'done', doubts = 0, result = $3, updated_at = now()
      WHERE target = $1 AND id = $2 AND state <> 'done'`,
    [key.target, key.id, JSON.stringify(result)],
  );
  return (await readRequest<Result>(session, key))?.result ?? result;
}

/** Records that there was nothing to commit. False if the claim has lapsed, or an earlier commit may yet land. */
export async function finishIfNoDoubt(session: Session, claim: Claim, result: object): Promise<boolean> {
  const sql = `UPDATE ggflow.request SET state = 'done', result = $4, updated_at = now()
                WHERE target = $1 AND id = $2 AND generation = $3 AND state = 'open' AND doubts = 0`;
  return (await session.execute(sql, [claim.target, claim.id, claim.generation, JSON.stringify(result)])) > 0;
}

/** Those of the tokens whose requests this ledger made, and has as done. Another ledger may not know that of its own. */
export async function finishedTokens(session: Session, target: string, tokens: readonly string[]): Promise<string[]> {
  const rows = await session.query<{ token: string }>(
    `SELECT token FROM ggflow.request WHERE target = $1 AND state = 'done' AND holder <> '${ADOPTED}' AND token::text = ANY ($2::text[])`,
    [target, tokens],
  );
  return rows.map(({ token }) => token);
}

/** `silentMs` is how long ago the request last changed. */
export async function requestWithToken(
  session: Session,
  target: string,
  token: string,
): Promise<(RequestRecord & { readonly silentMs: number }) | undefined> {
  const [row] = await session.query<{ id: string; silentMs: number }>(
    `SELECT id, 1000 * extract(epoch FROM now() - updated_at)::float8 AS "silentMs"
       FROM ggflow.request WHERE target = $1 AND token::text = $2`,
    [target, token],
  );
  const record = row && (await readRequest(session, { target, id: row.id }));
  return record && { ...record, silentMs: row.silentMs };
}

/** The requests whose ids begin so, whatever their targets. */
export const requestsBeginning = (session: Session, prefix: string): Promise<Omit<RequestRecord, 'result'>[]> =>
  session.query(
    `SELECT target, id, label, fingerprint, state, holder, generation, token, doubts
       FROM ggflow.request WHERE left(id, length($1)) = $1`,
    [prefix],
  );

/** Records requests that are known from elsewhere to be done, unless the ledger has other requests under their ids. */
export async function adoptRequests(
  session: Session,
  { target, label }: Pick<Request, 'target' | 'label'>,
  done: readonly (Pick<RequestRecord, 'id' | 'fingerprint' | 'token'> & { readonly result: object })[],
): Promise<void> {
  const recorded = await session.query<{ id: string }>(
    `SELECT id FROM ggflow.request WHERE target = $1 AND state = 'done' AND id IN (SELECT unnest($2::text[]))`,
    [target, done.map(({ id }) => id)],
  );
  const known = new Set(recorded.map(({ id }) => id));
  for (const { id, fingerprint, token, result } of done.filter((each) => !known.has(each.id))) {
    await inTransaction(session, async () => {
      await session.execute('LOCK TABLE ggflow.request IN EXCLUSIVE MODE');
      const record = await readRequest(session, { target, id });
      if (!record) await recordRequest(session, { target, id, label, fingerprint, holder: ADOPTED }, token);
      if (!record || record.token === token) await finishRequest(session, { target, id }, result);
    });
  }
}
