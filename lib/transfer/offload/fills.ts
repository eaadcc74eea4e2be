// Columns that came after a leaf was offloaded.
//
// When a column is added, the table's rows get its default of that moment. Cold rows get nothing, and the server keeps
// no record of that default once it is changed or dropped. So its value for them is never guessed: a person names it.
import { Refusal } from '../../base/errors.js';
import { readColumns, type DeclaredColumn, type TableFacts } from '../../greengage/tiering/tables.js';
import { USE_OWN_CONVENTIONS } from '../../postgres/own-settings.js';
import { queryValue, type Session } from '../../postgres/session.js';
import { blamingUser } from '../../postgres/user-errors.js';
import { writtenColumns, type ColdColumn, type Fill, type KnownColumn, type Piece } from './piece.js';

export interface FillRequest {
  /** `COLUMN=VALUE` */
  readonly fill?: readonly string[];
  /** `COLUMN` */
  readonly fillNull?: readonly string[];
}

/** Where a piece's rows get the values of one of the table's columns. */
export type ColumnSource = { readonly column: DeclaredColumn } & (
  { readonly written: ColdColumn; readonly fill?: undefined } | { readonly fill: Fill; readonly written?: undefined }
);

function splitFill(text: string, root: TableFacts, columns: readonly DeclaredColumn[]) {
  const column = columns.find(({ name }) => text.startsWith(`${name}=`));
  if (!column) throw new Refusal(`--fill ${text} names no column of ${root.sql}. Write COLUMN=VALUE.`);
  return { column, text: text.slice(column.name.length + 1) };
}

/** Checks the values, and spells them so that every session reads them alike. It changes the settings of `user`. */
export async function resolveFills(
  user: Session,
  root: TableFacts,
  { fill = [], fillNull = [] }: FillRequest,
): Promise<Fill[]> {
  if (fill.length + fillNull.length === 0) return [];
  await user.execute(`${USE_OWN_CONVENTIONS}; SET extra_float_digits = 3`);
  const columns = await readColumns(user, root.oid);
  const fills: Fill[] = [];
  for (const { column, text } of fill.map((each) => splitFill(each, root, columns))) {
    const { number, name, declared } = column;
    const value = await blamingUser(`--fill for "${name}" is not a value of type ${declared}`, () =>
      queryValue<string>(user, `SELECT format('%s', $1::text::${declared})`, [text]),
    );
    fills.push({ root: root.oid, number, name, value });
  }
  for (const name of fillNull) {
    const column = columns.find((each) => each.name === name);
    if (!column) throw new Refusal(`--fill-null ${name} names no column of ${root.sql}. Check the name.`);
    if (column.notNull) throw new Refusal(`Column "${name}" of ${root.sql} is NOT NULL. Give --fill its value.`);
    fills.push({ root: root.oid, number: column.number, name, value: null });
  }
  const repeated = fills.find(({ number }, at) => fills.findIndex((each) => each.number === number) !== at);
  if (repeated) throw new Refusal(`Column "${repeated.name}" is given two values. Name it once.`);
  return fills;
}

/** A number follows a rename, and tells a new column from a dropped one of its name. A restore gives new numbers. */
const isSameColumn = (root: number, column: DeclaredColumn, known: KnownColumn): boolean =>
  known.root === root ? known.number === column.number : known.name === column.name;

/** Gives the column that was written for one of the table's, if any was. */
async function writtenFinder(session: Session, root: TableFacts, piece: Piece) {
  const { written, tableColumns } = piece.definition;
  if (tableColumns)
    return (column: DeclaredColumn) =>
      written!.columns[tableColumns.findIndex((known) => isSameColumn(root.oid, column, known))];
  // An external leaf is altered with its table.
  const external = await readColumns(session, piece.external!);
  const found = writtenColumns(piece, external);
  return (column: DeclaredColumn) => found[external.findIndex(({ name }) => name === column.name)];
}

/** `given` come before those that the piece has on record. Throws Refusal. */
export async function columnSources(
  session: Session,
  root: TableFacts,
  piece: Piece,
  columns: readonly DeclaredColumn[],
  given: readonly Fill[] = [],
): Promise<ColumnSource[]> {
  const writtenFor = await writtenFinder(session, root, piece);
  const fills = [...given, ...(piece.definition.fills ?? [])];
  return columns.map((column) => {
    const written = writtenFor(column);
    if (written) return { column, written };
    const fill = fills.find((known) => isSameColumn(root.oid, column, known));
    if (fill) return { column, fill };
    const { name } = column;
    throw new Refusal(
      `Column "${name}" of ${root.sql} came after ${piece.definition.leaf} was offloaded, so its value in those rows is not known. ` +
        `Name the default that it was added with: --fill ${name}=VALUE, or --fill-null ${name} if it had none.`,
    );
  });
}
