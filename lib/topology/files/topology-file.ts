import { parse } from 'csv-parse/sync';
import { minBy } from '../../base/collections.js';
import { Refusal } from '../../base/errors.js';
import { isHostName } from '../model/names.js';
import { COORDINATOR_CONTENT, MAX_SEGMENTS, type Segment, type Topology } from '../model/topology.js';
import { topologyFault } from '../model/well-formed.js';
import { linesOf, refusalAt, type Line } from './lines.js';

const STATE_COLUMNS = ['dbid', 'content', 'role', 'preferred_role', 'mode', 'status'] as const;
const GPARRAY_COLUMNS = [...STATE_COLUMNS, 'hostname', 'address', 'port', 'datadir'] as const;
const CATALOG_COLUMNS = [...STATE_COLUMNS, 'port', 'hostname', 'address', 'datadir'] as const;
type Column = (typeof CATALOG_COLUMNS)[number];

const REQUIRED: readonly Column[] = ['dbid', 'content', 'hostname', 'port', 'datadir'];
const DELIMITERS = ['|', '│', ',', ';', '\t'];
/** psql's rules, prompt and row count, a spreadsheet's empty rows, and the fences of a pasted listing. */
const DECORATION = /^([-+=|│─┼┌┬┐├┤└┴┘,;"\s]*|\(\d+ \p{L}+\)[,;\s]*|Time: .*|```\w*|\S+=[#>].*)$/u;
const EXPORT_AGAIN = 'Export every row and column of gp_segment_configuration again.';

/** Reads a gparray dump, or gp_segment_configuration as psql prints it or a spreadsheet saves it. */
export function parseTopology(text: string, fileName: string): Topology {
  const lines = linesOf(text).filter((line) => !DECORATION.test(line.text));
  // Titles may stand above a header, but nothing that could be a row is passed over.
  const start = lines.findIndex((line) => delimiterOf(line) !== undefined && (isHeader(line) || isRow(line)));
  const first = lines[start];
  if (!first) {
    const expected = 'no header or row of gp_segment_configuration was found. Give a gparray dump, psql output or CSV.';
    throw lines[0] ? refusalAt(fileName, lines[0], expected) : new Refusal(`${fileName} is empty. ${EXPORT_AGAIN}`);
  }
  const delimiter = delimiterOf(first)!;
  const cellsOf = (line: Line): string[] => splitCells(line, delimiter, fileName);
  const columns = isHeader(first) ? headerColumns(cellsOf(first), first, fileName) : impliedColumns(cellsOf(first));
  const rows = lines.slice(start).filter((line) => !isHeader(line) || line.text !== first.text);
  if (rows.length > 2 * MAX_SEGMENTS + 2) {
    throw new Refusal(`${fileName} has ${rows.length} rows, and a cluster can have at most ${MAX_SEGMENTS} segments.`);
  }

  const segments = rows.map((line) =>
    segmentOf(cellsOf(line), columns, (message) => refusalAt(fileName, line, message)),
  );
  const fault = topologyFault(segments);
  if (!fault) return segments;
  const line = fault.segment && rows[segments.indexOf(fault.segment)];
  const message = `${fault.cause}. ${EXPORT_AGAIN}`;
  throw line ? refusalAt(fileName, line, message) : new Refusal(`${fileName}: ${message}`);
}

function delimiterOf({ text }: Line): string | undefined {
  const delimiter = minBy(DELIMITERS, (candidate) => -text.split(candidate).length)!;
  return text.includes(delimiter) ? delimiter : undefined;
}

const isHeader = ({ text }: Line): boolean =>
  (text.match(/\b(dbid|content|role|hostname|port|datadir)\b/gi)?.length ?? 0) >= 3 && !/^select\b|\//i.test(text);

const isRow = ({ text }: Line): boolean => /^\W*\d+\W+\d+\W+[a-z]\b/i.test(text) || /[|│,;\t]\s*"?\/\w/.test(text);

function splitCells(line: Line, delimiter: string, fileName: string): string[] {
  if (!line.text.includes('"')) return line.text.split(delimiter).map((cell) => cell.trim());
  try {
    return parse(line.text, { delimiter, trim: true })[0]!.map((cell) => cell.trim());
  } catch {
    throw refusalAt(fileName, line, 'its quotes do not pair up. Close or remove them.');
  }
}

function headerColumns(cells: readonly string[], line: Line, fileName: string): string[] {
  const columns = cells.map((cell) => cell.toLowerCase().replace(/[\s-]+/g, '_'));
  const missing: string[] = REQUIRED.filter((column) => !columns.includes(column));
  if (!columns.includes('role') && !columns.includes('preferred_role')) missing.push('role');
  if (missing.length > 0) throw refusalAt(fileName, line, `the header lacks ${missing.join(', ')}. ${EXPORT_AGAIN}`);
  const repeated = CATALOG_COLUMNS.find((column) => columns.indexOf(column) !== columns.lastIndexOf(column));
  if (repeated) throw refusalAt(fileName, line, `the header has ${repeated} twice. Remove one of those columns.`);
  return columns;
}

/** Without a header, the place of the port tells the catalog's order from a gparray dump's. */
const impliedColumns = (cells: readonly string[]): readonly string[] =>
  /^\d+$/.test(cells[CATALOG_COLUMNS.indexOf('port')] ?? '') ? CATALOG_COLUMNS : GPARRAY_COLUMNS;

function segmentOf(
  cells: readonly string[],
  columns: readonly string[],
  refusal: (message: string) => Refusal,
): Segment {
  const width = (row: readonly string[]): number => row.findLastIndex((cell) => cell !== '') + 1;
  const needed = Math.max(...CATALOG_COLUMNS.map((column) => columns.indexOf(column))) + 1;
  if (cells.length < needed || width(cells) > columns.length) {
    throw refusal(`expected ${width(columns)} fields and found ${width(cells)}. Correct or remove the line.`);
  }
  const cell = (column: Column): string | undefined => cells[columns.indexOf(column)];
  const wrong = (column: Column, expected: string): Refusal =>
    refusal(`${column} is ${JSON.stringify(cell(column))}. It must be ${expected}.`);

  const integer = (column: Column, least: number, most: number): number => {
    const digits = cell(column)!.replace('−', '-');
    const value = /^[-+]?\d+([.,]00?)?$/.test(digits) ? parseInt(digits, 10) : NaN;
    if (value >= least && value <= most) return value;
    throw wrong(column, `a whole number from ${least} to ${most}`);
  };
  const letter = <T extends string>(column: Column, allowed: readonly T[]): T | undefined => {
    const value = cell(column)?.toLowerCase();
    if (value === undefined || allowed.includes(value as T)) return value as T | undefined;
    throw wrong(column, allowed.join(' or '));
  };
  const name = (column: Column): string | undefined => {
    const value = cell(column);
    if (value === undefined || isHostName(value)) return value;
    throw wrong(column, 'a host name or an IP address');
  };

  const dbid = integer('dbid', 1, 32767);
  if (Number(cell('content')) >= MAX_SEGMENTS) {
    throw wrong('content', `below ${MAX_SEGMENTS}, since a cluster can have at most ${MAX_SEGMENTS} segments`);
  }
  const content = integer('content', COORDINATOR_CONTENT, MAX_SEGMENTS - 1);
  const role = letter('role', ['p', 'm']);
  const preferredRole = letter('preferred_role', ['p', 'm']) ?? role!;
  const host = name('hostname')!;
  const datadir = cell('datadir')!;
  // U+FFFD stands for bytes that were not UTF-8, so the real name is unknown.
  if (!/^\/[^\p{Cc}\ufffd]+$/u.test(datadir)) throw wrong('datadir', 'an absolute path, in a UTF-8 or UTF-16 file');
  return {
    dbid,
    content,
    role: role ?? preferredRole,
    preferredRole,
    mode: letter('mode', ['s', 'n']) ?? 's',
    status: letter('status', ['u', 'd']) ?? 'u',
    host,
    address: name('address') ?? host,
    port: integer('port', 1, 65535),
    datadir,
  };
}
