// Plays a cluster's segments against a gateway, on a sandbox, which has no external tables of its own.
import { randomBytes } from 'node:crypto';
import { request } from 'node:http';
import { buffer } from 'node:stream/consumers';
import { attachmentPath } from '../../../lib/gateway/attached/attachment.js';
import { defineSqlFunctions } from '../../../lib/gateway/attached/functions.js';
import { withSession } from '../../../lib/postgres/session.js';
import { tableIdentity } from '../../../lib/transfer/once/commit-once.js';

export const RECORDING = new URL('../../lib/gateway/recorded-requests.json.gz', import.meta.url);
/** Stands in a recording for the catalog's location. */
export const WAREHOUSE = 'WAREHOUSE';

/** `headers` is a list of names and values in turn, as on the wire. */
export function call({ host, port }, { method = 'GET', path, headers = [], body = '' }) {
  return new Promise((resolve, reject) => {
    const outgoing = request(
      { host, port, method, path, agent: false, headers: ['Host', host, ...headers] },
      (answer) =>
        buffer(answer).then(
          (bytes) =>
            resolve({ status: answer.statusCode, reason: answer.statusMessage, raw: answer.rawHeaders, bytes }),
          reject,
        ),
    );
    outgoing.on('error', reject).end(body);
  });
}

export const gpHeaders = (values) =>
  Object.entries(values).flatMap(([name, value]) => (value === undefined ? [] : [`X-GP-${name}`, String(value)]));

/** The text of a read's frames. Throws its error, or if it has no end. */
export function unframe(bytes) {
  const parts = [];
  for (let at = 0; at + 5 <= bytes.length;) {
    const [type, length] = [String.fromCharCode(bytes[at]), bytes.readUInt32BE(at + 1)];
    const payload = bytes.subarray(at + 5, (at += 5 + length));
    if (type === 'E') throw new Error(String(payload));
    if (length === 0) return String(Buffer.concat(parts));
    parts.push(payload);
  }
  throw new Error('The rows have no end.');
}

/** Records what `attach` would for the table, given the columns that it recorded on a real cluster. */
export async function attachOnSandbox(lake, name, columns, more = {}) {
  const [id, secret] = [randomBytes(8).toString('hex'), randomBytes(32).toString('hex')];
  const identity = tableIdentity((await lake.table(name)).metadata);
  const definition = { ...lake.choice, table: `ns.${name}`, identity, columns, isWritable: true, ...more };
  await withSession(lake.connect(), async (session) => {
    await defineSqlFunctions(session);
    await session.execute(`CREATE VIEW lake.${name} AS SELECT 1`);
    await session.execute(`INSERT INTO ggflow.attachment VALUES ($1, 1, 'lake.${name}', $2, $3)`, [
      id,
      JSON.stringify(definition),
      secret,
    ]);
  });
  return {
    path: attachmentPath('postgres', id),
    /** Runs `work` with the tag of a running INSERT, whose transaction then ends as told. */
    inserting: (ending, work) =>
      withSession(lake.connect(), async (session) => {
        await session.execute('BEGIN');
        const [{ tag }] = await session.query('SELECT ggflow.mark($1, $2) AS tag', [id, secret]);
        await work(tag);
        await session.execute(ending);
        await session.execute('SELECT ggflow.wait()');
      }),
  };
}
