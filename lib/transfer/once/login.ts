// Users' SQL runs under a real login. With SET ROLE, any query could set the role back.
import { Refusal } from '../../base/errors.js';
import { ensureRequestLedger } from '../../ledger/requests.js';
import { ensureOwnSchema } from '../../postgres/own-schema.js';
import { escapeIdentifier, inTransaction, type Session } from '../../postgres/session.js';
import { STAGING_SCHEMA } from '../../greengage/cluster/staging.js';

/** From the worker's environment, and never from a workflow's input. Unset means the cluster's owner. */
export const sqlLogin = (): string | undefined => process.env.GGFLOW_SQL_USER || undefined;

/** Lets the login stage rows and record its loads in the database of `owner`'s session. */
export async function admitLogin(owner: Session, login: string): Promise<void> {
  if ((await owner.execute('SELECT 1 FROM pg_roles WHERE rolname = $1', [login])) === 0)
    throw new Refusal(
      `GGFLOW_SQL_USER is "${login}", and there is no such role. Create it, or correct the worker's environment.`,
    );
  await ensureOwnSchema(owner, STAGING_SCHEMA);
  await ensureRequestLedger(owner);
  const admitted = `SELECT 1 WHERE has_schema_privilege($1::name, '${STAGING_SCHEMA}', 'CREATE') AND has_table_privilege($1::name, 'ggflow.request', 'UPDATE')`;
  if ((await owner.execute(admitted, [login])) > 0) return;
  const role = escapeIdentifier(login);
  await inTransaction(owner, () =>
    owner.execute(
      `SELECT pg_advisory_xact_lock(hashtext('ggflow schemas'));
       GRANT USAGE, CREATE ON SCHEMA ${STAGING_SCHEMA} TO ${role};
       GRANT USAGE ON SCHEMA ggflow TO ${role};
       GRANT SELECT, INSERT, UPDATE ON ggflow.request TO ${role}`,
    ),
  );
}
