// A row of an attached table as the text that a segment reads, in DuckDB's SQL.
import { TRUE, type Predicate } from '../../iceberg/expression/predicate.js';
import { isPrimitive } from '../../iceberg/format/types.js';
import { rangeOf } from '../../iceberg/format/value-text.js';
import { columnName, duckType, predicateSql, refusalSql, textLiteral } from '../../iceberg/scan/duck-sql.js';
import type { View } from '../../iceberg/scan/view.js';
import { cellsLine } from '../../transfer/types/copy-sql.js';
import type { Attachment } from './attachment.js';
import { outdated } from './columns.js';

/** The server would refuse a number that has outgrown its column too, but could not say what to do about it. */
export function lineOf(attachment: Attachment, view: View): string {
  const line = cellsLine(
    view.columns,
    attachment.columns.map(({ field: { name }, type }) => ({ name, type })),
  );
  const checks = view.columns.flatMap(({ id, name, type }, at) => {
    const was = attachment.columns[at]!.field.type;
    if (was === type || !isPrimitive(was) || !rangeOf(was) || was === 'date') return [];
    const { message } = outdated(attachment, `its column "${name}" has been widened`);
    const value = columnName(id);
    return `WHEN TRY_CAST(${value} AS ${duckType(was)}) IS DISTINCT FROM ${value} THEN ${refusalSql(textLiteral(message))}`;
  });
  return checks.length > 0 ? `CASE ${checks.join(' ')} ELSE ${line} END` : line;
}

/** The server would drop a row that fails its range's condition, and no other range would send it. */
export function lineWithin(attachment: Attachment, line: string, predicate: Predicate): string {
  if (predicate === TRUE) return line;
  const problem =
    `A file of ${attachment.table} has a row that its manifest's partition or bounds leave out, so ranges could miss it. ` +
    `Rewrite the table, or attach ${attachment.view} again with --prune-by none.`;
  const isInRange = predicateSql(predicate, ({ id }) => columnName(id));
  return `CASE WHEN ${isInRange} THEN ${line} ELSE ${refusalSql(textLiteral(problem))} END`;
}
