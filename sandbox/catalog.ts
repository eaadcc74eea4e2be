/** The Greengage catalog tables and functions that the coordinator's `postgres` database gets. */
export const CATALOG_SQL = `
SET allow_system_table_mods = on;
CREATE SCHEMA sandbox;
CREATE EXTENSION dblink SCHEMA sandbox;
CREATE EXTENSION postgres_fdw SCHEMA sandbox;
CREATE TABLE sandbox.host (name text PRIMARY KEY, address text NOT NULL);

CREATE TABLE pg_catalog.gp_segment_configuration (
  dbid smallint PRIMARY KEY, content smallint NOT NULL, role "char" NOT NULL, preferred_role "char" NOT NULL,
  mode "char" NOT NULL, status "char" NOT NULL, port int NOT NULL, hostname text, address text, datadir text,
  UNIQUE (content, preferred_role));

-- Keeps the foreign server of each content aimed at its primary.
CREATE FUNCTION sandbox.follow_primary() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  IF TG_OP = 'UPDATE' AND OLD.role = 'p' THEN RETURN NULL; END IF;
  EXECUTE format('CREATE SERVER IF NOT EXISTS %1$I FOREIGN DATA WRAPPER postgres_fdw
                    OPTIONS (host '''', port ''0'', dbname ''postgres'', batch_size ''1000'', fetch_size ''10000'');
                  CREATE USER MAPPING IF NOT EXISTS FOR PUBLIC SERVER %1$I;
                  ALTER SERVER %1$I OPTIONS (SET host %2$L, SET port %3$L)',
                 'seg' || NEW.content, (SELECT address FROM sandbox.host WHERE name = NEW.address), NEW.port);
  RETURN NULL;
END $$;

CREATE TRIGGER follow_primary AFTER INSERT OR UPDATE ON pg_catalog.gp_segment_configuration
  FOR EACH ROW WHEN (NEW.role = 'p' AND NEW.content >= 0) EXECUTE FUNCTION sandbox.follow_primary();

-- Sequences, because the caller and the fault detector must see each other's writes before any commit.
CREATE SEQUENCE sandbox.probes_asked;
CREATE SEQUENCE sandbox.probes_done;
SELECT nextval('sandbox.probes_asked'), nextval('sandbox.probes_done');

CREATE FUNCTION pg_catalog.gp_request_fts_probe_scan() RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
  ticket bigint := nextval('sandbox.probes_asked');
BEGIN
  WHILE (SELECT last_value FROM sandbox.probes_done) < ticket LOOP PERFORM pg_sleep(0.02); END LOOP;
  RETURN true;
END $$;

CREATE FUNCTION pg_catalog.gp_expand_lock_catalog() RETURNS void LANGUAGE sql
  AS $$ SELECT pg_advisory_xact_lock(hashtext('catalog')) $$;

-- Sessions here cache no segment count, so there is nothing to invalidate.
CREATE FUNCTION pg_catalog.gp_expand_bump_version() RETURNS void LANGUAGE sql AS '';`;
