import { Refusal, codeOf, messageOf } from '../../base/errors.js';
import { waitingOnEach } from '../../base/progress.js';
import { backendOf, queryValue, type Session } from '../../postgres/session.js';
import { copyTuples, type Tuples } from '../../postgres/tuples.js';
import { actingPairs } from '../../topology/model/acting-pairs.js';
import { readTopology } from '../cluster/catalog.js';
import type { Cluster } from '../cluster/cluster.js';
import { sqlLogin } from '../cluster/login.js';

/** Such a database may hold any bytes. The server would refuse to send those that are not UTF-8, and not say where they are. */
export const RAW_TEXT_IF_UNCHECKED = `SELECT set_config('client_encoding', 'SQL_ASCII', false) WHERE getdatabaseencoding() = 'SQL_ASCII'`;
// Version 6 prints only 15 digits of a float unless told otherwise, and that on the segment itself.
const OUTPUT_SETTINGS = `SET client_encoding = 'UTF8'; SET DateStyle = 'ISO, YMD'; SET TimeZone = 'UTC';
  SET IntervalStyle = postgres; SET bytea_output = hex; SET extra_float_digits = 3; ${RAW_TEXT_IF_UNCHECKED}`;
const NOT_ADMITTED = /^28/;

/** A session on whichever copy of the content is its primary now, which a failover or a move changes. */
export async function connectContent(cluster: Cluster, content: number, database: string): Promise<Session> {
  const primary = actingPairs(await readTopology(cluster.session)).get(content)?.primary;
  if (!primary) throw new Refusal(`Segment ${content} has left the cluster. Run the request again.`);
  try {
    // The staging table is the login's, and so is any code that reading it runs.
    const session = await cluster.connectSegment(primary, database, sqlLogin());
    await session.execute(OUTPUT_SETTINGS);
    return session;
  } catch (error) {
    const failure = `Cannot connect to segment ${content} at ${primary.address}:${primary.port}: ${messageOf(error)}`;
    if (NOT_ADMITTED.test(codeOf(error) ?? '')) {
      throw new Error(`${failure}. Admit this worker's machine in the pg_hba.conf of every primary and mirror.`);
    }
    // An idle cluster may take a minute to notice a dead primary by itself.
    await cluster.session.execute('SELECT gp_request_fts_probe_scan()').catch(() => undefined);
    throw new Error(`${failure}.`);
  }
}

/** The rows of `select`. Returns how many there were. */
export async function* readSegmentRows(session: Session, select: string): AsyncGenerator<Tuples, number> {
  if ((await queryValue(session, 'SHOW integer_datetimes')) !== 'on')
    throw new Refusal('This server was built to keep times as floats, which cannot be read exactly.');
  let count = 0;
  const copied = copyTuples(session.client, `COPY (${select}) TO STDOUT BINARY`);
  for await (const tuples of waitingOnEach(backendOf(session.client), copied)) {
    count += tuples.count;
    yield tuples;
  }
  return count;
}
