// ggflow.delete: how a filter gets from a session to the gateway. lib/transfer/publication/publish.ts tells the rest.
//
// The function has two halves. The outer one runs as its caller, so that the server itself says who that is, also after
// SET ROLE or within another's function. It reads a key from a view, which shows the key only to a role with the grants.
// The inner half has its owner's rights. It checks the key, marks the outbox as an insert would, and writes one row to
// an external table. That row's tag is signed unlike an insert's, so no gateway can take the one for the other.
import { THIS_SESSION, TRANSACTION_START } from '../../ledger/gateway-tables.js';
import { viewOptionsSql } from '../../postgres/relations.js';
import { ID_LENGTH, deletingSecretSql, tagSql } from './tag.js';

/** The row's second cell, as JSON in hexadecimal. */
export interface DeleteCall {
  readonly filter: string;
  /** The ids of the transaction's earlier inserts and deletes. */
  readonly follows: readonly string[];
  readonly settings: FilterSettings;
}

/** What decides the meaning of a WHERE in the caller's session. */
export interface FilterSettings {
  readonly timeZone: string;
  readonly collation: string;
  readonly encoding: string;
  readonly hasStandardStrings: boolean;
}

export const deleteTable = (id: string): string => `ggflow.delete_${id}`;

/** The arguments of the advisory lock on an attachment's branch, whichever view it is reached through. */
export const branchLock = (definition: string): string =>
  `hashtext('ggflow branch'), hashtext(concat(${definition}::json ->> 'identity', ' ', coalesce(${definition}::json ->> 'ref', 'main')))`;

/** Good for this transaction alone. */
const keyOf = (secret: string): string => `md5(${secret} || md5(${secret} || ' key ' || ${TRANSACTION_START}))`;

/** As with DELETE, a filter needs SELECT. The subquery keeps the view from passing a change on to the table. */
export const DELETABLE = `
CREATE VIEW ggflow.deletable AS
SELECT relation::oid AS relation, ${keyOf('secret')} AS key FROM (SELECT relation, secret FROM ggflow.attachment OFFSET 0) a
 WHERE has_table_privilege(relation::oid, 'DELETE') AND has_table_privilege(relation::oid, 'SELECT');
${viewOptionsSql('ggflow.deletable', 'security_barrier')}`;

const SEND_DELETE = `
CREATE OR REPLACE FUNCTION ggflow.send_delete(relation regclass, filter text, key text) RETURNS void LANGUAGE plpgsql VOLATILE
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  me text := ${THIS_SESSION};
  xact bigint := txid_current();
  attached record;
  follows text[];
  token text;
  request text;
  cause text;
BEGIN
  IF relation IS NULL OR filter IS NULL THEN
    RAISE null_value_not_allowed USING MESSAGE = 'ggflow.delete needs a view and a filter. The filter ''true'' deletes every row.';
  END IF;
  SELECT a.id, a.secret, a.definition INTO attached FROM ggflow.attachment a WHERE a.relation::oid = send_delete.relation::oid;
  IF NOT FOUND THEN
    RAISE '% is not an attached Iceberg table.', relation USING ERRCODE = 'wrong_object_type';
  ELSIF key IS DISTINCT FROM ${keyOf('attached.secret')} THEN
    RAISE 'permission denied: ggflow.delete needs DELETE and SELECT on %.', relation USING ERRCODE = 'insufficient_privilege';
  ELSIF attached.definition::json ->> 'isWritable' <> 'true' THEN
    RAISE '% is read-only: it shows a past version, some rows or some columns, or a table that ggflow cannot write. '
          'Delete through a view of the whole table.', relation USING ERRCODE = 'wrong_object_type';
  ELSIF NOT EXISTS (SELECT 1 FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
                     WHERE nspname = 'ggflow' AND relname = ('delete_' || attached.id)::name) THEN
    RAISE '% was attached by an earlier release, and takes no deletes. Run "ggflow iceberg attach" for it again, with --replace.',
          relation USING ERRCODE = 'object_not_in_prerequisite_state';
  END IF;

  PERFORM pg_advisory_xact_lock(${branchLock('attached.definition')});
  SELECT array_agg(o.id) INTO follows FROM ggflow.outbox o WHERE o.session = me AND o.txid = xact;
  token := left(ggflow.mark(attached.id, attached.secret), ${ID_LENGTH});
  request := json_build_object('filter', filter, 'follows', coalesce(follows, '{}'), 'settings', json_build_object(
    'timeZone', current_setting('TimeZone'), 'collation', (SELECT datcollate FROM pg_database WHERE datname = current_database()),
    'encoding', current_setting('server_encoding'), 'hasStandardStrings', current_setting('standard_conforming_strings')::boolean));
  BEGIN
    EXECUTE format('INSERT INTO ${deleteTable('%s')} VALUES ($1, $2)', attached.id)
      USING ${tagSql('token', deletingSecretSql('attached.secret'))}, encode(convert_to(request, 'UTF8'), 'hex');
  EXCEPTION WHEN connection_failure THEN
    -- The server's own message is a status line at best. Under REPEATABLE READ there is no other to be seen.
    SELECT r.message INTO cause FROM ggflow.refusal r WHERE r.id = token;
    IF cause IS NULL THEN RAISE; END IF;
    RAISE 'Nothing was deleted from %. %', relation, cause;
  END;
END $$`;

const DELETE = `
CREATE OR REPLACE FUNCTION ggflow.delete(relation regclass, filter text) RETURNS void LANGUAGE plpgsql VOLATILE
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  wanted oid := relation::oid;
  granted text;
BEGIN
  SELECT d.key INTO granted FROM ggflow.deletable d WHERE d.relation = wanted;
  PERFORM ggflow.send_delete(relation, filter, granted);
END $$`;

export const DELETE_FUNCTIONS = [SEND_DELETE, DELETE];
