// What a query on an attached table reads, and what the planner expects of it.
import { rename } from 'node:fs/promises';
import { SERVER } from '../../support/server.js';

export const OPTIMIZERS = SERVER.usesOrca ? ['orca', 'planner'] : ['planner'];
export const use = (optimizer) => `SET optimizer = ${optimizer === 'orca'}; SET client_min_messages = warning;`;

export const plan = async (lake, query, settings = '') => (await lake.psql(`${settings} EXPLAIN ${query}`)).join('\n');

/** How many ranges the plan has kept. The anchor is none. */
export const rangesIn = (text) => text.match(/(External|Foreign) Scan on (?!\w+_0{16})/g)?.length ?? 0;

/** The top of a plan counts the rows of all segments. */
export const estimatedRows = async (lake, query, settings) =>
  Number(/rows=(\d+)/.exec(await plan(lake, query, settings))[1]);

/** Runs `work` while the table's other files are away, so that it fails if it opens one. */
export async function withOnlyFiles(lake, name, isKept, work) {
  const others = (await lake.files(name)).filter((file) => !isKept(file));
  const paths = others.map(({ path }) => path.replace(/^file:/, ''));
  for (const path of paths) await rename(path, `${path}.away`);
  try {
    return await work();
  } finally {
    for (const path of paths) await rename(`${path}.away`, path);
  }
}
