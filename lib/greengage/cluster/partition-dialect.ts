// How the versions of the server differ in their partitions, and in what they make of an external one.

export interface PartitionDialect {
  /** A query for a `PartitionRow` for each partition of the table $1, at every level. */
  readonly list: string;
  /** A query for why the leaf $1 cannot be an external table. Each row's `obstacle` follows "it". */
  readonly externalObstacles: string;
  /** What the server refuses on a table that has an external leaf. */
  readonly refusedBesideExternal: readonly string[];
  /** SQL for the clause that names the access method of the pg_class row `c`. */
  readonly accessMethod: string;
  /** Whether a leaf is replaced by EXCHANGE PARTITION, which also copies its constraints, or by ATTACH PARTITION. */
  readonly exchanges: boolean;
}

const UNIQUE_INDEX = `SELECT 'has the unique index ' || indexrelid::regclass AS obstacle
                        FROM pg_index WHERE indrelid = $1 AND indisunique`;

const REFUSED = [
  'INSERT and COPY FROM, of a row that belongs in a cold leaf',
  'COPY TABLE TO; COPY (SELECT ...) TO works',
  'TRUNCATE of the whole table',
  'SET DISTRIBUTED BY',
];

export const PARTITIONS_6: PartitionDialect = {
  list: String.raw`
    SELECT parchildrelid AS oid, coalesce((SELECT parchildrelid FROM pg_partition_rule WHERE oid = r.parparentrule), parrelid) AS parent,
           CASE WHEN parkind = 'r' AND parnatts = 1 THEN attname END AS "rangeColumn", parisdefault AS "isDefault",
           nullif(pg_get_expr(parrangestart, parchildrelid), '') AS lower, parrangestartincl AS "includesLower",
           nullif(pg_get_expr(parrangeend, parchildrelid), '') AS upper, parrangeendincl AS "includesUpper",
           CASE WHEN parname <> '' THEN quote_ident(parname)
                WHEN parkind = 'r' THEN 'FOR (RANK(' || rank() OVER (PARTITION BY paroid, parparentrule, parisdefault ORDER BY parruleord) || '))'
                ELSE 'FOR (' || substring(pg_get_expr(parlistvalues, parchildrelid) FROM $$^(?:'(?:[^']|'')*'|[^,':]+)$$) || ')' END AS address
      FROM pg_partition p JOIN pg_partition_rule r ON paroid = p.oid
      JOIN pg_attribute ON attrelid = parrelid AND attnum = paratts[0] WHERE parrelid = $1 AND NOT paristemplate`,
  // A scan of an external leaf leaves out the rows that fail a CHECK constraint, and says nothing.
  externalObstacles: String.raw`
    ${UNIQUE_INDEX} UNION ALL
    SELECT 'is a default partition' FROM pg_partition_rule WHERE parchildrelid = $1 AND parisdefault UNION ALL
    SELECT 'has the NOT NULL column ' || quote_ident(attname) || ' (a CHECK constraint in its place would do)'
      FROM pg_attribute WHERE attrelid = $1 AND attnum > 0 AND attnotnull AND NOT attisdropped UNION ALL
    SELECT 'has the constraint ' || quote_ident(conname) || ', which its rows may not always meet' FROM pg_constraint
     WHERE conrelid = $1 AND contype = 'c' AND (NOT convalidated OR conbin::text ~ 'COERCEVIAIO' OR EXISTS (
             SELECT 1 FROM regexp_matches(conbin::text, ':(funcid|opno) (\d+)', 'g') called, pg_proc f
              WHERE f.oid = CASE called[1] WHEN 'funcid' THEN called[2]::oid ELSE (SELECT oprcode::oid FROM pg_operator WHERE oid = called[2]::oid) END
                AND provolatile <> 'i'))`,
  refusedBesideExternal: [
    'UPDATE and DELETE that match a cold row',
    ...REFUSED,
    "pg_dump of the table's rows",
    'adding or dropping a column, changing its type or NOT NULL, and adding a constraint',
  ],
  accessMethod: `''`,
  exchanges: true,
};

export const PARTITIONS_7: PartitionDialect = {
  list: String.raw`
    SELECT c.oid, parentrelid::oid AS parent, CASE WHEN partstrat = 'r' AND partnatts = 1 THEN attname END AS "rangeColumn",
           address = 'DEFAULT' AS "isDefault", address, true AS "includesLower", false AS "includesUpper",
           nullif(substring(address FROM '^FOR VALUES FROM \((.*)\) TO \('), 'MINVALUE') AS lower,
           nullif(substring(address FROM '\) TO \((.*)\)$'), 'MAXVALUE') AS upper
      FROM pg_partition_tree($1::oid) t JOIN pg_class c ON c.oid = t.relid CROSS JOIN pg_get_expr(relpartbound, c.oid) address
      JOIN pg_partitioned_table ON partrelid = parentrelid
      LEFT JOIN pg_attribute ON attrelid = partrelid AND attnum = partattrs[0] WHERE t.level > 0`,
  // Greenplum 7.0 fails every scan of an external leaf that has a CHECK constraint.
  externalObstacles: `
    ${UNIQUE_INDEX} UNION ALL
    SELECT 'has the constraint ' || quote_ident(conname) FROM pg_constraint WHERE conrelid = $1 AND contype = 'c'`,
  refusedBesideExternal: [
    'UPDATE and DELETE whose filter does not rule out every cold leaf',
    ...REFUSED,
    'DROP PARTITION of a cold leaf; DROP EXTERNAL TABLE works',
  ],
  accessMethod: `(SELECT 'USING ' || quote_ident(amname) FROM pg_am WHERE oid = c.relam)`,
  exchanges: false,
};
