import type { Segment, Topology } from '../lib/topology/model/topology.js';

/** For each content: its primary's host, dbid and port, then its mirror's. */
export type PairRow = readonly [string, number, number, string, number, number];

export function layoutOf(rows: readonly PairRow[]): Topology {
  const segment = (
    content: number,
    role: 'p' | 'm',
    folder: string,
    host: string,
    dbid: number,
    port: number,
  ): Segment => ({
    dbid,
    content,
    role,
    preferredRole: role,
    mode: 's',
    status: 'u',
    host,
    address: host,
    port,
    datadir: `/data1/${folder}/gpseg${content}`,
  });
  return [
    segment(-1, 'p', 'master', 'mdw', 1, 5432),
    ...rows.flatMap((row, content) => [
      segment(content, 'p', 'primary', row[0], row[1], row[2]),
      segment(content, 'm', 'mirror', row[3], row[4], row[5]),
    ]),
  ];
}

/** The unbalanced cluster of the Greengage team's article on ggrebalance. Content 5 has both copies on one host. */
export const ARTICLE_LAYOUT = layoutOf([
  ['sdw1', 2, 10100, 'sdw2', 4, 50200],
  ['sdw1', 3, 10110, 'sdw3', 5, 50310],
  ['sdw2', 9, 10220, 'sdw3', 6, 50320],
  ['sdw2', 10, 10230, 'sdw1', 7, 50130],
  ['sdw2', 13, 10340, 'sdw1', 8, 50140],
  ['sdw2', 14, 10350, 'sdw2', 11, 50250],
  ['sdw3', 17, 10360, 'sdw1', 12, 50160],
  ['sdw3', 18, 10370, 'sdw1', 15, 50170],
  ['sdw3', 19, 10380, 'sdw1', 16, 50180],
]);
