// Users' SQL runs under a real login. With SET ROLE, any query could set the role back.
import { Refusal } from '../../base/errors.js';
import type { Cluster } from '../../greengage/cluster/cluster.js';
import { sqlLogin } from '../../greengage/cluster/login.js';
import { STAGING_SCHEMA } from '../../greengage/cluster/staging.js';
import { ensurePositionLedger } from '../../ledger/load-positions.js';
import { ensureRequestLedger } from '../../ledger/requests.js';
import { ensureOwnSchema } from '../../postgres/own-schema.js';
import { restoreUsersSettings } from '../../postgres/own-settings.js';
import { escapeIdentifier, inTransaction, withSession, type Session } from '../../postgres/session.js';
import { blamingUser } from '../../postgres/user-errors.js';

/** Lets the login stage rows and record its loads in the database of `owner`'s session. */
async function admitLogin(owner: Session, login: string): Promise<void> {
  if ((await owner.execute('SELECT 1 FROM pg_roles WHERE rolname = $1', [login])) === 0)
    throw new Refusal(
      `GGFLOW_SQL_USER is "${login}", and there is no such role. Create it, or correct the worker's environment.`,
    );
  await ensureOwnSchema(owner, STAGING_SCHEMA);
  await ensureRequestLedger(owner);
  await ensurePositionLedger(owner);
  const admitted = `SELECT 1 WHERE has_schema_privilege($1::name, '${STAGING_SCHEMA}', 'CREATE') AND has_table_privilege($1::name, 'ggflow.request', 'UPDATE')
                      AND has_table_privilege($1::name, 'ggflow.load_position', 'DELETE')`;
  if ((await owner.execute(admitted, [login])) > 0) return;
  const role = escapeIdentifier(login);
  await inTransaction(owner, () =>
    owner.execute(
      `SELECT pg_advisory_xact_lock(hashtext('ggflow schemas'));
       GRANT USAGE, CREATE ON SCHEMA ${STAGING_SCHEMA} TO ${role};
       GRANT USAGE ON SCHEMA ggflow TO ${role};
       GRANT SELECT, INSERT, UPDATE ON ggflow.request TO ${role};
       GRANT SELECT, INSERT, DELETE ON ggflow.load_position TO ${role}`,
    ),
  );
}

/** A session in which names mean what they would in the user's own. */
export async function connectSource(cluster: Pick<Cluster, 'connect'>, database: string): Promise<Session> {
  const login = sqlLogin();
  const session = await blamingUser('Cannot open the database of --database or PGDATABASE', async () => {
    if (login) await withSession(cluster.connect(database), (owner) => admitLogin(owner, login));
    return cluster.connect(database, login);
  });
  await restoreUsersSettings(session);
  await session.execute(`SET client_encoding = 'UTF8'`);
  return session;
}
