import { describe, expect, test } from '@jest/globals';
import { parseDatadirs, parseHostList } from '../../../lib/topology/files/lists.js';
import { parseTopology } from '../../../lib/topology/files/topology-file.js';
import { cluster } from './clusters.js';

const topology = cluster('ab ba');
const HEADER = 'dbid content role preferred_role mode status port hostname address datadir'.split(' ');
const rows = topology.map((s) => [
  s.dbid,
  s.content,
  s.role,
  s.preferredRole,
  s.mode,
  s.status,
  s.port,
  s.host,
  s.address,
  s.datadir,
]);
const joined = (table, delimiter) => table.map((row) => row.join(delimiter)).join('\n');
const csv = joined([HEADER, ...rows], ',');

describe('topology files', () => {
  test.each([
    [
      'a gparray dump',
      `# Segments\n${joined(
        rows.map((row) => [...row.slice(0, 6), row[7], row[8], row[6], row[9]]),
        '|',
      )}`,
    ],
    ['aligned psql output', ` ${HEADER.join(' | ')}\n------+------\n${joined(rows, '  | ')}\n(5 rows)\n\n`],
    [
      'psql output with borders',
      `+---+\n${joined(
        [HEADER, ...rows].map((row) => ['', ...row, '']),
        ' | ',
      )}\n+---+`,
    ],
    [
      'psql output with its prompt',
      `postgres=# SELECT * FROM gp_segment_configuration;\n${joined([HEADER, ...rows], '|')}`,
    ],
    ['psql output without a header', joined(rows, '|')],
    ['CSV', csv],
    [
      'quoted CSV',
      joined(
        [HEADER, ...rows].map((row) => row.map((cell) => `"${cell}"`)),
        ',',
      ),
    ],
    [
      'a spreadsheet’s export',
      `\ufeffSegments;;\r\n${joined([HEADER.map((name) => name.toUpperCase()), ...rows], ' ; ').replaceAll('\n', '\r\n')}\r\n;;;\r\n`,
    ],
    [
      'columns in another order, and one more',
      joined(
        [HEADER, ...rows].map((row) => ['note', ...row.toReversed()]),
        '\t',
      ),
    ],
  ])('%s is read', (_name, text) => {
    expect(parseTopology(text, 'f')).toEqual(topology);
  });

  test.each([
    ['a bad number', csv.replace('6000', '60o0'), 'f, line 3: port is "60o0"'],
    ['a bad role', csv.replace('2,0,p', '2,0,x'), 'f, line 3: role is "x". It must be p or m'],
    ['a short row', csv.replace('6000,a,', ''), 'f, line 3: expected 10 fields and found 8'],
    ['a broken first row', `1|-1|p\n${joined(rows.slice(1), '|')}`, 'f, line 1: expected 10 fields'],
    ['a spreadsheet error', csv.replace('\n1,', '\n#N/A,'), 'f, line 2: dbid is "#N/A"'],
    ['an open quote', csv.replace('6000', '"6000'), 'f, line 3: its quotes do not pair up'],
    ['a missing column', csv.replace('datadir', 'path'), 'f, line 1: the header lacks datadir'],
    ['a repeated dbid', csv.replace('\n3,', '\n2,'), 'f, line 5: dbid 2 appears twice'],
    ['a shared port', csv.replace('7001', '6000'), 'f, line 6: port 6000 on a appears twice'],
    ['a lost last row', joined([HEADER, ...rows.slice(0, -1)], ','), 'f, line 5: content 1 has no mirror'],
    ['a gap in the contents', csv.replace(/,1,/g, ',2,'), 'content 1 is missing'],
    ['too many segments', `${csv}\n${joined(Array(8200).fill(rows[1]), ',')}`, 'at most 4096 segments'],
    ['prose', 'Hello there', 'f, line 1: no header or row'],
    ['nothing', '\n# none\n', 'f is empty'],
  ])('%s is refused with its place and cause', (_name, text, message) => {
    expect(() => parseTopology(text, 'f')).toThrow(message);
  });
});

describe('lists', () => {
  test.each(['a,b', ' a ; b;', '\ufeff# new\r\na  # rack 1\r\n\r\nb\r\n', 'HOSTNAME\n"a"\n"b"\n'])(
    '%j names hosts a and b',
    (text) => {
      expect(parseHostList(text, 'f')).toEqual(['a', 'b']);
    },
  );

  test.each([
    ['a\n\nb!\n', 'f, line 3: "b!" is not a host name'],
    ['New hosts\na\n', 'f, line 1: "New hosts" is not a host name'],
    ['a,a', 'f: a is named twice'],
    ['# none\n', 'f names no host'],
  ])('the host list %j is refused', (text, message) => {
    expect(() => parseHostList(text, 'f')).toThrow(message);
  });

  test.each(['/p,/m{content}', '"/p", "/m{content}"', '# disks\r\n/p\r\n/m{content}\r\n', '/p;/m{content}'])(
    '%j names two templates',
    (text) => {
      expect(parseDatadirs(text, 'f')).toEqual(['/p', '/m{content}']);
    },
  );

  test.each([
    ['/p', 'needs two directories and has 1'],
    ['/p,/m,/x', 'needs two directories and has 3'],
    ['/p\nm\n', 'f, line 2: "m" is not an absolute path'],
  ])('the templates %j are refused', (text, message) => {
    expect(() => parseDatadirs(text, 'f')).toThrow(message);
  });
});
