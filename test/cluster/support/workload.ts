// A warehouse that is never idle, and that checks every answer it gets.
//
// In every snapshot of every table the first ROWS ids are there, no id is there twice, and the amounts add up to zero. Each
// writer keeps its own record of the rows that it was told are written.
import { setMaxListeners } from 'node:events';
import { Writable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import fc from 'fast-check';
import { to as copyTo } from 'pg-copy-streams';
import { queryValue, withSession } from '../../../lib/postgres/session.js';
import { SERVER } from '../../support/server.js';
import { connectUser } from './fixture.js';

const ROWS = 3000;
const DAYS = 6;
const COLUMNS = 'id int, day int, amount int';
const BY_DAY = `PARTITION BY RANGE (day) (START (0) END (${DAYS}) EVERY (1))`;
const WRITTEN = {
  orders: `(${COLUMNS}, PRIMARY KEY (id)) DISTRIBUTED BY (id)`,
  items: `(${COLUMNS}, PRIMARY KEY (id, day)) DISTRIBUTED BY (id, day)`,
  events: `(${COLUMNS}) WITH (appendonly = true, orientation = column) DISTRIBUTED BY (id) ${BY_DAY}`,
  clicks: `(${COLUMNS}) WITH (appendonly = true) DISTRIBUTED BY (day, id)`,
  staging: `(${COLUMNS}) DISTRIBUTED RANDOMLY`,
  upgraded: `(${COLUMNS}) DISTRIBUTED BY (id cdbhash_int4_ops)`,
  regions: `(${COLUMNS}) DISTRIBUTED REPLICATED`,
};
/** A report that had locked `sales` would hold up its exchanges, with or without a resize. */
const REPORTED = [...Object.keys(WRITTEN), 'archive'];
/** An exchange is no more visible to an older snapshot than a TRUNCATE, so readers leave out the day that is exchanged. */
const SOURCES = [...REPORTED, `(SELECT * FROM sales WHERE day > 0 UNION ALL SELECT * FROM first_day)`];
export const TABLES = [...REPORTED, 'sales', 'first_day', 'summary'].map((name) => `public.${name}`);

const FIRST_ROWS = `SELECT id, id % ${DAYS} AS day, 0 AS amount FROM generate_series(1, ${ROWS}) id`;
const RIGHT = `${ROWS} 0 0`;
const verdict = (source) =>
  `SELECT count(*) FILTER (WHERE id <= ${ROWS}) || ' ' || (count(*) - count(DISTINCT id)) || ' ' || sum(amount) FROM ${source} t`;
const OPTIMIZERS = SERVER.usesOrca ? ['on', 'off'] : ['off'];
const FIRST_ID = { root: 1_000_000, leaf: 2_000_000 };

export async function createWarehouse(session) {
  for (const [name, definition] of Object.entries({
    ...WRITTEN,
    sales: `(${COLUMNS}) DISTRIBUTED BY (id) ${BY_DAY}`,
  })) {
    await session.execute(`CREATE TABLE ${name} ${definition}; INSERT INTO ${name} ${FIRST_ROWS}`);
  }
  await session.execute(`
    CREATE TABLE first_day AS SELECT * FROM sales WHERE day = 0 DISTRIBUTED BY (id);
    CREATE MATERIALIZED VIEW archive AS SELECT * FROM orders DISTRIBUTED BY (id);
    CREATE MATERIALIZED VIEW summary AS SELECT * FROM events DISTRIBUTED BY (id);
    CREATE EXTERNAL WEB TABLE shares (readers int) EXECUTE 'echo $GP_SEGMENT_COUNT' FORMAT 'text';
    CREATE FUNCTION answers(seconds float8, queries text[]) RETURNS SETOF text STABLE LANGUAGE plpgsql AS $$
      DECLARE query text; answer text;
      BEGIN
        PERFORM pg_sleep(seconds);
        FOREACH query IN ARRAY queries LOOP EXECUTE query INTO answer; RETURN NEXT answer; END LOOP;
      END $$;
    ANALYZE`);
}

/** So that another workload can start. */
export async function removeWrittenRows(session) {
  for (const name of Object.keys(WRITTEN)) await session.execute(`DELETE FROM ${name} WHERE id > ${ROWS}`);
}

class WrongAnswer extends Error {}

function requireAnswer(what, found, wanted) {
  if (String(found) !== String(wanted)) throw new WrongAnswer(`${what} gave ${found}, and not ${wanted}`);
}

const ask = async (session, sql, wanted = RIGHT) => requireAnswer(sql, await queryValue(session, sql), wanted);

async function lookUp(session, source, id) {
  await ask(session, `SELECT count(*) FROM ${source} t WHERE id = ${id} AND day = ${id % DAYS}`, 1);
}

/** Each lasts `seconds`, and reads at its end with what it had at its beginning. */
const REPORTS = {
  async 'a stable function'(session, seconds) {
    const queries = SOURCES.map(verdict);
    const rows = await session.query('SELECT * FROM answers($1, $2)', [seconds, queries]);
    rows.forEach(({ answers }, at) => requireAnswer(`in a function, ${queries[at]}`, answers, RIGHT));
  },
  async 'repeatable read'(session, seconds, pick) {
    await session.execute(`BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_sleep(${seconds})`);
    for (const source of SOURCES) await ask(session, verdict(source));
    for (const source of SOURCES) await lookUp(session, source, 1 + pick(ROWS));
    await session.execute('COMMIT');
  },
  async 'old plans and a cursor'(session, seconds, pick) {
    await session.execute('DEALLOCATE ALL; BEGIN');
    for (const name of REPORTED) await session.execute(`PREPARE ${name} AS ${verdict(name)}; EXECUTE ${name}`);
    await session.execute(
      `DECLARE late CURSOR FOR ${verdict(REPORTED[pick(REPORTED.length)])}; SELECT pg_sleep(${seconds})`,
    );
    for (const name of REPORTED) await ask(session, `EXECUTE ${name}`);
    await ask(session, 'FETCH late');
    await session.execute('COMMIT');
  },
};

const READS = {
  'a query': (session, source) => ask(session, verdict(source)),
  'a lookup': (session, source, pick) => lookUp(session, source, 1 + pick(ROWS)),
  'a join': (session, source) =>
    ask(session, `SELECT count(*) FROM ${source} t JOIN orders USING (id) WHERE id <= ${ROWS}`, ROWS),
  async 'a prepared lookup'(session, source, pick) {
    const id = 1 + pick(3);
    const text = `SELECT count(*) FROM ${source} t WHERE id = ${id} AND day = ${id % DAYS}`;
    const { rows } = await session.client.query({ name: `${SOURCES.indexOf(source)} ${id}`, text });
    requireAnswer(`prepared, ${text}`, rows[0].count, 1);
  },
  async 'COPY TO'(session, source) {
    let text = '';
    const sink = new Writable({ write: (chunk, _, done) => done(void (text += chunk)) });
    const copied = source === 'orders' ? 'orders (id)' : `(SELECT id FROM ${source} t)`;
    await pipeline(session.client.query(copyTo(`COPY ${copied} TO STDOUT`)), sink);
    requireAnswer(`COPY ${copied}`, text.split('\n').filter((id) => id && Number(id) <= ROWS).length, ROWS);
  },
};

/** Each segment reads its own share of an external table, as with PXF, and says how many shares there are. */
const LOADS = {
  'an external table': (session) => ask(session, 'SELECT count(*) - max(readers) FROM shares', 0),
};

const JOBS = {
  async REFRESH(session) {
    await session.execute('REFRESH MATERIALIZED VIEW summary');
    await ask(session, verdict('summary'));
  },
  async 'a temp table'(session, pick) {
    const source = REPORTED[pick(REPORTED.length)];
    await session.execute(
      pick(2)
        ? `CREATE TEMP TABLE next AS SELECT * FROM ${source} DISTRIBUTED BY (id)`
        : `CREATE TEMP TABLE next (LIKE ${source}); INSERT INTO next SELECT * FROM ${source}`,
    );
    // There is one at every moment.
    await session.execute('DROP TABLE IF EXISTS last; ALTER TABLE next RENAME TO last');
    await ask(session, verdict('last'));
  },
  async 'an exchange'(session, pick) {
    const shape = pick(2) ? '(LIKE sales)' : `(${COLUMNS}) DISTRIBUTED BY (id)`;
    await session.execute(
      `DROP TABLE IF EXISTS load; CREATE TABLE load ${shape}; INSERT INTO load SELECT * FROM first_day`,
    );
    await session.execute('ALTER TABLE sales EXCHANGE PARTITION FOR (0) WITH TABLE load; DROP TABLE load');
    await ask(session, verdict('sales'));
    await lookUp(session, 'sales', DAYS * (1 + pick(ROWS / DAYS)));
  },
};

/** Writes pairs of rows whose amounts cancel. `record` has the amount of each even id, and the next id has its opposite. */
function writerOf(table, way) {
  const record = new Map();
  const target = way === 'leaf' ? `${table}_1_prt_2` : table;
  const mine = `id BETWEEN ${FIRST_ID[way]} AND ${FIRST_ID[way] + 999_999}`;
  let next = FIRST_ID[way];
  let inDoubt;
  const dayOf = (id) => (way === 'leaf' ? 1 : id % DAYS);
  const insert = (id, amount) =>
    `INSERT INTO ${target} VALUES (${id}, ${dayOf(id)}, ${amount}), (${id + 1}, ${dayOf(id + 1)}, ${-amount})`;

  /** A write that was not answered may have been committed or not. */
  async function settle(session) {
    if (inDoubt === undefined) return;
    const [row] = await session.query(`SELECT amount FROM ${table} WHERE id = ${inDoubt}`);
    if (row) record.set(inDoubt, row.amount);
    else record.delete(inDoubt);
    inDoubt = undefined;
  }

  async function change(session, id, sql, amount) {
    inDoubt = id;
    requireAnswer(sql, await session.execute(sql), 2);
    inDoubt = undefined;
    if (amount === undefined) record.delete(id);
    else record.set(id, amount);
  }

  async function write(session, pick) {
    await settle(session);
    const id = [...record.keys()][pick(record.size || 1)];
    const amount = 1 + pick(1000);
    const both = `id IN (${id}, ${id + 1})`;
    const choice = id === undefined ? 0 : pick(5);
    if (choice < 2) await change(session, (next += 2), insert(next, amount), amount);
    else if (choice === 2)
      await change(
        session,
        id,
        `UPDATE ${target} SET amount = ${amount} * (1 - 2 * (id - ${id})) WHERE ${both}`,
        amount,
      );
    else if (choice === 3) await change(session, id, `DELETE FROM ${target} WHERE ${both}`);
    else if (WRITTEN[table].includes('PRIMARY KEY')) {
      const twin = await session
        .execute(insert(id, amount))
        .catch((error) => (error.code === '23505' ? 'refused' : Promise.reject(error)));
      requireAnswer(insert(id, amount), twin, 'refused');
    }
  }

  async function verify(session) {
    await settle(session);
    const found = await session.query(`SELECT id || ' ' || amount AS row FROM ${table} WHERE ${mine} ORDER BY id`);
    const wanted = [...record]
      .toSorted(([a], [b]) => a - b)
      .flatMap(([id, amount]) => [`${id} ${amount}`, `${id + 1} ${-amount}`]);
    requireAnswer(
      `the rows written to ${target}`,
      found.map(({ row }) => row),
      wanted,
    );
    for (const id of [...record.keys()].slice(0, 20)) {
      await ask(session, `SELECT count(*) FROM ${table} WHERE id = ${id} AND day = ${dayOf(id)}`, 1);
    }
  }
  return { name: `a write to ${target}`, write, verify };
}

/** Call `stop` for what it saw. A session that fails is replaced. */
export function startWorkload(database, { reportSeconds = 30, seed = 1 } = {}) {
  const stopping = new AbortController();
  const seen = { wrongAnswers: [], errors: [], completed: {} };
  const numbers = fc.sample(fc.noBias(fc.nat()), { seed, numRuns: 10_007 });
  let drawn = 0;
  const pick = (count) => numbers[drawn++ % numbers.length] % count;
  const pickFrom = (choices) => Object.entries(choices)[pick(Object.keys(choices).length)];
  setMaxListeners(0, stopping.signal);
  const rest = (milliseconds) => sleep(milliseconds, undefined, { signal: stopping.signal }).catch(() => undefined);

  async function repeat(choose, { pauseMs = 200, delayMs = 0 } = {}) {
    await rest(delayMs);
    while (!stopping.signal.aborted) {
      let name = 'a connection';
      await withSession(connectUser(database), async (session) => {
        for (let turn = 0; !stopping.signal.aborted; turn++) {
          let work;
          [name, work] = choose(turn);
          await session.execute(`SET optimizer = ${OPTIMIZERS[pick(OPTIMIZERS.length)]}`);
          await work(session);
          seen.completed[name] = (seen.completed[name] ?? 0) + 1;
          await rest(pauseMs);
        }
      }).catch(async (error) => {
        (error instanceof WrongAnswer ? seen.wrongAnswers : seen.errors).push(`${name}: ${error.message}`);
        await rest(500);
      });
    }
  }

  const reporter = (first) => (turn) => {
    const [name, report] = Object.entries(REPORTS)[(first + turn) % Object.keys(REPORTS).length];
    return [name, (session) => report(session, reportSeconds, pick)];
  };
  function reader() {
    const [name, read] = pickFrom(READS);
    return [name, (session) => read(session, SOURCES[pick(SOURCES.length)], pick)];
  }
  const writers = [...Object.keys(WRITTEN).map((table) => writerOf(table, 'root')), writerOf('events', 'leaf')];
  const writing = (some) => (turn) => [
    some[turn % some.length].name,
    (session) => some[turn % some.length].write(session, pick),
  ];
  const loops = [
    repeat(reporter(0), { pauseMs: 0 }),
    repeat(reporter(1), { pauseMs: 0, delayMs: reportSeconds * 500 }),
    repeat(reader),
    repeat(() => pickFrom(LOADS), { pauseMs: 1000 }),
    ...Object.entries(JOBS).map(([name, job]) =>
      repeat(() => [name, (session) => job(session, pick)], { pauseMs: 3000 }),
    ),
    ...[0, 1, 2, 3].map((lane) => repeat(writing(writers.filter((_, at) => at % 4 === lane)), { pauseMs: 500 })),
  ];

  return {
    async stop() {
      stopping.abort();
      await Promise.all(loops);
      await withSession(connectUser(database), async (session) => {
        for (const { verify } of writers) await verify(session).catch((error) => seen.wrongAnswers.push(error.message));
        for (const source of SOURCES)
          await ask(session, verdict(source)).catch((error) => seen.wrongAnswers.push(error.message));
      });
      const kinds = [REPORTS, READS, LOADS, JOBS].flatMap(Object.keys).concat(writers.map(({ name }) => name));
      return { ...seen, neverCompleted: kinds.filter((kind) => !seen.completed[kind]) };
    },
  };
}
