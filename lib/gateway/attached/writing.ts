// The writing half of an attached table: a rule that sends inserts to a writable external table, and another
// such table for ggflow.delete.
import { currentSpec, type TableMetadata } from '../../iceberg/format/metadata.js';
import { parseTransform } from '../../iceberg/format/transforms.js';
import { escapeIdentifier } from '../../postgres/session.js';
import { keySql, type KeyPart } from '../../transfer/insert/partition-sql.js';
import { sentCell } from '../../transfer/types/binary-cells.js';
import type { AttachmentDefinition } from './attachment.js';
import { deleteTable } from './deleting.js';

const writable = (id: string): string => `ggflow.write_${id}`;

/** The external tables that `insertStatements` creates. */
export const writingTables = (id: string): string[] => [writable(id), deleteTable(id)];

/** A number that is equal for the rows of one partition. It decides only which segment sends them. */
export function routeSql(metadata: TableMetadata, { columns }: AttachmentDefinition): string | undefined {
  const parts = currentSpec(metadata).fields.flatMap(({ name, transform, 'source-id': id }): KeyPart[] => {
    const source = columns.find(({ field }) => field.id === id);
    if (!source || ['void', 'unknown'].includes(parseTransform(transform).name)) return [];
    const value = `NEW.${escapeIdentifier(source.field.name)}`;
    return [
      { label: name, transform, type: source.field.type, column: { name: value, sql: value, type: source.type } },
    ];
  });
  return parts.length > 0 ? `hashtext(${keySql(parts, 'ggflow')})` : undefined;
}

export function insertStatements(
  view: string,
  id: string,
  source: string,
  definition: AttachmentDefinition,
  route?: string,
): string {
  const cells = definition.columns.map(({ field, type }) => sentCell(`NEW.${escapeIdentifier(field.name)}`, type));
  // ORCA leaves a query with a volatile function and no FROM to the planner, which calls it once, on the coordinator.
  const tag = `(SELECT ggflow.mark('${id}', (SELECT secret FROM ggflow.attachment WHERE id = '${id}')))`;
  return `
    CREATE WRITABLE EXTERNAL TABLE ${writable(id)} (tag text, route int, ${cells.map(({ type }, at) => `c${at} ${type}`).join(', ')})
      ${source} DISTRIBUTED ${route ? 'BY (route)' : 'RANDOMLY'};
    CREATE WRITABLE EXTERNAL TABLE ${deleteTable(id)} (tag text, request text) ${source} DISTRIBUTED BY (tag);
    CREATE RULE ggflow_insert AS ON INSERT TO ${view} DO INSTEAD
      INSERT INTO ${writable(id)} SELECT ${tag}, ${route ?? '0'}, ${cells.map(({ sql }) => sql).join(', ')}`;
}
