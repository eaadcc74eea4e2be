// The functions and the views that attached tables rest on, and that analysts call.
import { THIS_SESSION } from '../../ledger/gateway-tables.js';
import { hasRelation, viewOptionsSql } from '../../postgres/relations.js';
import type { Session } from '../../postgres/session.js';
import { bucketFunctions } from '../../transfer/insert/partition-sql.js';
import { insertLock, isDeletionSql, siblingsSql } from '../../transfer/publication/records.js';
import { DELETABLE, DELETE_FUNCTIONS, branchLock } from './deleting.js';
import { LAST_ERROR, REFUSALS } from './last-error.js';
import { READ_AT } from './read-at.js';
import { tagSql } from './tag.js';

const TRUSTED = 'SECURITY DEFINER SET search_path = pg_catalog, pg_temp';

/**
 * Runs once for each INSERT, whose rows all carry the result. The outbox row shares the fate of the statement, and so
 * do the locks. Only the view's rule, which has its owner's rights, can read the secret.
 */
const MARK = `
CREATE OR REPLACE FUNCTION ggflow.mark(attachment text, secret text) RETURNS text LANGUAGE plpgsql VOLATILE ${TRUSTED} AS $$
DECLARE
  me text := ${THIS_SESSION};
  xact bigint := txid_current();
  who text := session_user;
  token text := md5(concat_ws(' ', secret, me, xact, clock_timestamp()));
  attached text;
BEGIN
  SELECT a.definition INTO attached FROM ggflow.attachment a WHERE a.id = mark.attachment AND a.secret = mark.secret;
  IF NOT FOUND THEN
    RAISE insufficient_privilege USING MESSAGE = 'Only an INSERT into an attached table may call ggflow.mark.';
  END IF;
  PERFORM pg_advisory_xact_lock_shared(${branchLock('attached')});
  INSERT INTO ggflow.outbox VALUES (token, me, xact, who);
  PERFORM pg_advisory_xact_lock_shared(${insertLock('token')});
  RETURN ${tagSql('token', 'secret')};
END $$`;

/**
 * Each segment reads its own share, so none may be left out. The planner chooses the readers, and a function that is
 * declared immutable runs just before it does.
 *
 * It has no SET clause. The server would undo that on the segments between a driver's Bind and Execute, and lose the
 * statement with it.
 */
const READ_EVERYWHERE = `
CREATE OR REPLACE FUNCTION ggflow.read_everywhere() RETURNS boolean LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
  segments pg_catalog.int4 := (SELECT pg_catalog.max(content) OPERATOR(pg_catalog.+) 1 FROM pg_catalog.gp_segment_configuration);
BEGIN
  IF pg_catalog.current_setting('gp_external_max_segs')::pg_catalog.int4 OPERATOR(pg_catalog.<) segments THEN
    PERFORM pg_catalog.set_config('gp_external_max_segs', segments::pg_catalog.text, true);
  END IF;
  RETURN true;
END $$`;

const WAIT = `
CREATE OR REPLACE FUNCTION ggflow.wait() RETURNS void LANGUAGE plpgsql VOLATILE ${TRUSTED} AS $$
DECLARE
  me text := ${THIS_SESSION};
  xact bigint := txid_current();
  who text := session_user;
  mine text[];
  uncommitted boolean;
  behind record;
  pause float8 := 0.02;
BEGIN
  SELECT array_agg(id), bool_or(txid = xact) INTO mine, uncommitted FROM ggflow.outbox WHERE session = me;
  IF uncommitted THEN
    RAISE active_sql_transaction USING MESSAGE = 'This transaction has inserts or deletes that are not committed. COMMIT first, then wait.';
  END IF;
  IF mine IS NULL AND NOT EXISTS (
    SELECT 1 FROM unnest((SELECT array_agg(relation::oid) FROM ggflow.attachment)) attached, pg_roles r
     WHERE pg_has_role(who, r.oid, 'MEMBER') AND has_any_column_privilege(r.oid, attached, 'SELECT, INSERT')
    UNION ALL SELECT 1 FROM pg_roles WHERE rolname = who AND rolsuper
  ) THEN
    RAISE insufficient_privilege USING MESSAGE = 'permission denied: you have no grant on an attached table';
  END IF;
  LOOP
    SELECT id, label, state, error INTO behind FROM ggflow.publication
     WHERE id = ANY (mine) AND state IN ('open', 'committed', 'failed') ORDER BY state = 'failed' DESC LIMIT 1;
    EXIT WHEN NOT FOUND;
    IF behind.state = 'failed' THEN
      RAISE 'Change % to % is committed, but cannot be published: %', behind.id, behind.label, behind.error;
    ELSIF current_setting('transaction_isolation') NOT LIKE 'read %committed' THEN
      RAISE 'ggflow.wait() would never see a change at this isolation level. Call it under READ COMMITTED.';
    END IF;
    PERFORM pg_sleep(pause);
    pause := least(pause * 1.5, 0.5);
  END LOOP;
END $$`;

/** A transaction with a delete is given up whole, so naming a second of its statements is no error. */
const ABANDON = `
CREATE OR REPLACE FUNCTION ggflow.abandon(id text) RETURNS void LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  wanted text := id;
  siblings text[];
  deletes boolean;
BEGIN
  SELECT array_agg(p.id), bool_or(${isDeletionSql('p')}) INTO siblings, deletes ${siblingsSql('wanted')};
  IF deletes IS NOT TRUE THEN siblings := ARRAY[wanted]; END IF;
  UPDATE ggflow.publication p SET state = 'discarded', updated_at = now() WHERE p.id = ANY (siblings) AND state = 'failed';
  IF FOUND OR (deletes AND EXISTS (SELECT 1 FROM ggflow.publication p WHERE p.id = wanted AND state = 'discarded')) THEN RETURN; END IF;
  RAISE 'There is no failed publication %. See ggflow.publications.', wanted;
END $$`;

const PUBLICATIONS = `
CREATE OR REPLACE VIEW ggflow.publications AS
SELECT p.id, p.label AS iceberg_table, p.branch, o.login, p.created_at AS began,
       CASE p.state WHEN 'failed' THEN 'failed' ELSE 'pending' END AS state, p.error,
       CASE WHEN ${isDeletionSql('p')} THEN 'delete' ELSE 'insert' END AS kind
  FROM ggflow.publication p LEFT JOIN ggflow.outbox o USING (id) LEFT JOIN ggflow.attachment a ON a.id = p.attachment
 WHERE (p.state IN ('committed', 'failed') OR (p.state = 'open' AND o.id IS NOT NULL))
   AND (o.login = session_user::text OR has_table_privilege(a.relation::oid, 'SELECT')
        OR has_table_privilege('ggflow.publication', 'SELECT'));
${viewOptionsSql('ggflow.publications', 'security_barrier')}`;

const GRANTS = `
GRANT USAGE ON SCHEMA ggflow TO PUBLIC;
GRANT SELECT ON ggflow.publications, ggflow.refusals, ggflow.deletable TO PUBLIC;
GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA ggflow TO PUBLIC`;

/** Call in a transaction that has taken its turn. */
export async function defineSqlFunctions(session: Session): Promise<void> {
  // Version 6 multiplies the rows of a replicated table that pass through a volatile function.
  const hashes = bucketFunctions('ggflow', 'IMMUTABLE');
  // Replacing it would wait for every transaction that has deleted, and hold up the next ones.
  if (!(await hasRelation(session, 'ggflow.deletable'))) await session.execute(DELETABLE);
  const functions = [hashes, MARK, READ_EVERYWHERE, WAIT, LAST_ERROR, READ_AT, ABANDON, ...DELETE_FUNCTIONS];
  for (const sql of [...functions, PUBLICATIONS, REFUSALS, GRANTS]) await session.execute(sql);
}
