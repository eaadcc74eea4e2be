// Copies a leaf to a staging table, within the moment.
import type { Cluster } from '../../greengage/cluster/cluster.js';
import { isPastSql } from '../../greengage/staging/evidence.js';
import { freeze, type FreezeOptions, type Grouping, type TableShare } from '../../greengage/staging/freeze.js';
import { stagingTable } from '../../greengage/staging/staging-table.js';
import { currentSchema } from '../../iceberg/format/metadata.js';
import { escapeIdentifier, type Session } from '../../postgres/session.js';
import { describeSelect } from '../../postgres/types.js';
import { stagedColumn, stagedName } from '../insert/plan.js';
import { sqlTypeOf } from '../types/registry.js';
import type { Survey, SurveyedLeaf } from './survey.js';

/** A leaf below this goes to one writer, and so into one file for each partition. Its size is as stored. */
const SMALL_BYTES = 64 * 2 ** 20;

export interface CopyOrder {
  readonly survey: Survey;
  readonly leaf: SurveyedLeaf;
  readonly bytes: number;
}

export async function copyLeaf(
  cluster: Cluster,
  session: Session,
  { survey, leaf, bytes }: CopyOrder,
  { name, turn, ...options }: FreezeOptions & { readonly name: string; readonly turn: number },
): Promise<TableShare[]> {
  const { fields } = currentSchema(survey.metadata);
  const sourceNames = new Map(survey.columns.map(({ fieldId, name }) => [fieldId, name]));
  // A column that the source has dropped gets nulls.
  const values = fields.map((field) => {
    const column = sourceNames.get(field.id);
    return `${column === undefined ? `NULL::${sqlTypeOf(field.type)}` : escapeIdentifier(column)} AS ${stagedName(field)}`;
  });
  const sql = `(SELECT ${values.join(', ')} FROM ${leaf.source.from}${leaf.after ? ` WHERE ${isPastSql(leaf.after)}` : ''})`;
  const described = await describeSelect(session, `SELECT * FROM ${sql} source`);
  const columns = fields.map((field, at) => stagedColumn({ field, source: described[at]! }));

  const isSmall = bytes < SMALL_BYTES;
  const layout = isSmall ? { isStored: true, key: [] } : await cluster.staging.layoutOf(session, leaf.oid);
  const key = layout.key.flatMap((column) => fields.filter(({ id }) => sourceNames.get(id) === column).map(stagedName));
  const spread: Grouping = key.length > 0 ? { kind: 'hashed', key } : { kind: 'random' };
  const source = { ...layout, sql, columns: described };
  const plan = { source, columns, grouping: isSmall ? ({ kind: 'single', content: turn } as const) : spread };
  return freeze(cluster, session, stagingTable(name), plan, { ...options, checksDisk: options.checksDisk && !isSmall });
}
