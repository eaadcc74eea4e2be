// A gateway's sessions on the coordinator: about one for each database in use, however many segments call.
import pLimit from 'p-limit';
import { Refusal, codeOf } from '../../base/errors.js';
import { openOwnSession } from '../../postgres/own-settings.js';
import { withSession, type Session } from '../../postgres/session.js';

export const LEDGER_DATABASE = 'postgres';

type Lender = <Result>(database: string, work: (session: Session) => Promise<Result>) => Promise<Result>;

export interface Connections {
  /** For single statements, which take turns with those of other requests. */
  readonly shared: Lender;
  /** For a transaction. */
  readonly alone: Lender;
}

/** An idle session would hold up DROP DATABASE. */
const IDLE_MS = 3000;
const NO_SUCH_DATABASE = '3D000';
// The user's statement waits for ours, so a lock that ours waits for could be a deadlock that the server cannot see.
const TIMEOUT = `SET statement_timeout = '60s'`;

async function connect(database: string): Promise<Session> {
  const session = await openOwnSession({ database, application_name: 'ggflow gateway' }).catch((error: unknown) => {
    throw codeOf(error) === NO_SUCH_DATABASE ? new Refusal("The gateway's cluster has no such database.") : error;
  });
  try {
    await session.execute(TIMEOUT);
    return session;
  } catch (error) {
    await session.close();
    throw error;
  }
}

interface Lent {
  readonly opening: Promise<Session>;
  users: number;
  idle?: NodeJS.Timeout;
}

export function openConnections(): Connections {
  const current = new Map<string, Lent>();
  const oneAtATime = pLimit(1);
  const retire = (database: string, lent: Lent): void => {
    if (current.get(database) === lent) current.delete(database);
  };

  function lend(database: string): Lent {
    const lent: Lent = { opening: connect(database), users: 0 };
    const lost = (): void => retire(database, lent);
    lent.opening.then(({ client }) => client.once('error', lost).once('end', lost), lost);
    current.set(database, lent);
    return lent;
  }

  return {
    async shared(database, work) {
      const lent = current.get(database) ?? lend(database);
      clearTimeout(lent.idle);
      lent.users++;
      try {
        return await work(await lent.opening);
      } finally {
        if (--lent.users === 0) {
          lent.idle = setTimeout(() => {
            retire(database, lent);
            lent.opening.then((session) => session.close()).catch(() => undefined);
          }, IDLE_MS);
        }
      }
    },
    alone: (database, work) => oneAtATime(() => withSession(connect(database), work)),
  };
}
