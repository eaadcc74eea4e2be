import { escapeLiteral, queryValue, type Session } from '../../postgres/session.js';

/** Changes a catalog that the coordinator and every segment each have a copy of. */
export interface CatalogEditor {
  /** Throws unless `update` touched `rows` rows in each copy. It has `%s` for the catalog, and uses only `columns` of it. */
  everywhere(catalog: string, columns: string, update: string, rows: number): Promise<void>;
  /** Runs a statement on the primaries from content `first` up, each on its own. */
  onSegmentsFrom(first: number, statement: string): Promise<void>;
}

const FUNCTION = 'pg_temp.ggflow_on_segments';
const VIEW = 'ggflow_edit';

/**
 * SQL that counts the rows which a statement on a view changes. With the deadlock detector off, version 6 locks the whole of
 * a table that an UPDATE or DELETE names, also a catalog. In this form it locks only the view. Greengage 6 crashes if the
 * outer query selects the rows themselves.
 */
export const withoutTableLock = (statement: string): string =>
  `WITH edit AS (${statement} RETURNING 1) SELECT count(*) FROM edit`;

/** Must run inside a transaction, which its edits belong to. Leaves no object behind. */
export async function withCatalogEditor(session: Session, work: (edit: CatalogEditor) => Promise<void>): Promise<void> {
  await session.execute(
    `SET LOCAL allow_system_table_mods = on; SET LOCAL allow_segment_dml = on;
     CREATE FUNCTION ${FUNCTION}(statement text, first int) RETURNS SETOF bigint
     LANGUAGE plpgsql VOLATILE EXECUTE ON ALL SEGMENTS AS $$
       DECLARE touched bigint;
       BEGIN
         IF gp_execution_segment() < first THEN RETURN; END IF;
         EXECUTE statement;
         GET DIAGNOSTICS touched = ROW_COUNT;
         RETURN NEXT touched;
       END $$`,
  );
  const segments = await queryValue<number>(session, 'SELECT max(content) + 1 FROM gp_segment_configuration');
  const dispatch = async (first: number, statement: string): Promise<number[]> => {
    const answers = await session.query<{ touched: string }>(
      `SELECT touched FROM ${FUNCTION}(${escapeLiteral(statement)}, ${first}) AS touched`,
    );
    if (answers.length !== segments - first) {
      throw new Error(`${answers.length} of ${segments - first} segments answered a catalog edit. Try again.`);
    }
    return answers.map((answer) => Number(answer.touched));
  };
  await work({
    async everywhere(catalog, columns, update, rows) {
      const here = await queryValue<string>(
        session,
        `CREATE TEMP VIEW ${VIEW} AS SELECT ${columns} FROM pg_catalog.${catalog};
         ${withoutTableLock(update.replace('%s', `pg_temp.${VIEW}`))}`,
      );
      await session.execute(`DROP VIEW pg_temp.${VIEW}`);
      const counts = [Number(here), ...(await dispatch(0, update.replace('%s', `pg_catalog.${catalog}`)))];
      if (counts.every((count) => count === rows)) return;
      throw new Error('The catalogs of the coordinator and the segments differ. Run gpcheckcat, and repair them.');
    },
    async onSegmentsFrom(first, statement) {
      await dispatch(first, statement);
    },
  });
  await session.execute(`DROP FUNCTION ${FUNCTION}(text, int)`);
}

export const oidList = (relations: readonly { oid: number }[]): string => relations.map(({ oid }) => oid).join(', ');

/** Declares relations to span `segmentCount` segments. Moves no rows. */
export const setSegmentCount = (edit: CatalogEditor, relations: readonly { oid: number }[], segmentCount: number) =>
  edit.everywhere(
    'gp_distribution_policy',
    '*',
    `UPDATE %s SET numsegments = ${segmentCount} WHERE localoid = ANY ('{${oidList(relations)}}'::oid[])`,
    relations.length,
  );
