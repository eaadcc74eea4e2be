// The file of --hosts-info: CSV with a header, and the columns `host`, `rack` and `weight`. Other columns are passed over.
import { parse } from 'csv-parse/sync';
import { Refusal } from '../../base/errors.js';
import { isHostName } from '../model/names.js';
import type { HostInfo } from '../model/plan.js';
import { LARGEST_WEIGHT } from '../model/target.js';
import { MAX_SEGMENTS } from '../model/topology.js';
import { refusalAt, type Line } from './lines.js';

const COLUMNS = { host: /^host( ?name)?s?$/, rack: /^racks?$/, weight: /^weights?$/ };
const EXAMPLE = 'Start with a header such as host,rack,weight.';
const LONGEST_RACK = 100;
const MOST_HOSTS = 2 * MAX_SEGMENTS;

interface Row extends Pick<Line, 'number'> {
  readonly cells: readonly string[];
}

const nameOf = (cell: string): string => cell.toLowerCase().replace(/[\s_-]+/g, ' ');

function rowsOf(text: string, delimiter: string, source: string): Row[] {
  const options = {
    delimiter,
    record_delimiter: ['\r\n', '\n', '\r'],
    trim: true,
    relax_column_count: true,
    relax_quotes: true,
  };
  try {
    const records = parse(text, { ...options, comment: '#', comment_no_infix: true, info: true, to: 2 * MOST_HOSTS });
    return (records as unknown as { record: string[]; info: { lines: number } }[])
      .map(({ record, info }) => ({ number: info.lines, cells: record.map((cell) => cell.trim()) }))
      .filter(({ cells }) => cells.some(Boolean));
  } catch (error) {
    throw refusalAt(
      source,
      { number: (error as { lines: number }).lines },
      'its quotes do not pair up. Close or remove them.',
    );
  }
}

/** The header is the first line with a cell `host`, and the character beside that cell is the delimiter. */
function tableOf(text: string, source: string): { header: Row; rows: Row[] } {
  const [, before, after] =
    /^(?![ \t]*#)(?:.*?([,;\t|]))?[ "]*host(?:[ _-]?name)?s?[ "]*(?:([,;\t|]).*)?$/im.exec(text) ?? [];
  const rows = rowsOf(text, after ?? before ?? ',', source);
  const start = rows.findIndex(({ cells }) => cells.some((cell) => COLUMNS.host.test(nameOf(cell))));
  if (start < 0) throw new Refusal(`${source} has no column named host. ${EXAMPLE}`);
  return { header: rows[start]!, rows: rows.slice(start + 1) };
}

function weightOf(cell: string, refusal: (message: string) => Refusal): number {
  // With three digits after it, a comma may as well part thousands.
  const weight = /^(\d+(\.\d+)?|\.\d+|\d+,\d\d?)(e[+-]?\d+)?$/i.test(cell) ? Number(cell.replace(',', '.')) : NaN;
  if (weight > 0 && weight <= LARGEST_WEIGHT) return weight;
  throw refusal(
    `the weight ${JSON.stringify(cell.slice(0, 40))} is not a number above 0 and up to ${LARGEST_WEIGHT}. Correct it.`,
  );
}

export function parseHostsInfo(text: string, source: string): HostInfo[] {
  const { header, rows } = tableOf(text.replace(/[\u200b\ufeff]/g, ''), source);
  const [hostAt, rackAt, weightAt] = Object.entries(COLUMNS).map(([name, pattern]) => {
    const places = header.cells.flatMap((cell, at) => (pattern.test(nameOf(cell)) ? at : []));
    if (places.length > 1)
      throw refusalAt(source, header, `the header has ${name} twice. Remove one of those columns.`);
    return places[0];
  });
  if (rows.length === 0) throw new Refusal(`${source} lists no host. Give a line for each, such as sdw1,rack1,1.`);
  if (rows.length > MOST_HOSTS)
    throw new Refusal(`${source} lists more than ${MOST_HOSTS} hosts. Keep this cluster's.`);

  const seen = new Set<string>();
  const isFilled = (at?: number): boolean => at !== undefined && rows.some(({ cells }) => cells[at]);
  const hasRacks = isFilled(rackAt);
  const hasWeights = isFilled(weightAt);
  return rows.map((row) => {
    const refusal = (message: string): Refusal => refusalAt(source, row, message);
    const [host = '', rack = '', weight = ''] = [hostAt, rackAt, weightAt].map((at) => row.cells[at ?? -1]);
    if (row.cells.slice(header.cells.length).some(Boolean))
      throw refusal('it has more cells than the header. Quote a cell that holds the delimiter.');
    if (!isHostName(host))
      throw refusal(`${JSON.stringify(host.slice(0, 80))} is not a host name or an IP address. Correct it.`);
    if (seen.has(host.toLowerCase())) throw refusal(`${host} is named twice. Give each host one line.`);
    seen.add(host.toLowerCase());
    if (hasRacks && (!rack || rack.length > LONGEST_RACK || /\p{Cc}|^#(N\/A|[A-Z/0]+[!?])$/u.test(rack)))
      throw refusal(`${host} has no usable rack. Name one for every host, in at most ${LONGEST_RACK} characters.`);
    return {
      host,
      ...(hasRacks && { rack: rack.normalize().replace(/\s+/g, ' ') }),
      ...(hasWeights && { weight: weightOf(weight || '1', refusal) }),
    };
  });
}
