// --verify, against a copy that goes wrong in a way that no count would show.
import { expect, test } from '@jest/globals';
import { OPTIONS, expandTo, shrinkTo } from '../support/fixture.js';
import { ROWS, SHAPES, contentsOf, openWarehouse } from '../support/online.js';

const { cluster, user, mover, create, before } = await openWarehouse('ggflow_test_verify');

const FAILED = /failed verification, and was undone: it had (\d+) rows .* would have had \1 with/;

/** The session's first INSERT changes one value as it copies. */
function spoiling(session) {
  let isDone = false;
  function execute(sql, values) {
    if (isDone || !/INSERT INTO public\.[^]*UNION ALL/.test(sql)) return session.execute(sql, values);
    isDone = true;
    return session.execute(
      sql.replace('SELECT id, day, n FROM (', 'SELECT id, day, n + (id % 7 = 0)::int FROM ('),
      values,
    );
  }
  return { ...session, execute };
}

function tallying() {
  const totals = { rowsVerified: 0, mismatches: 0 };
  const tally = (_oid, counts) => Object.keys(totals).forEach((key) => (totals[key] += counts[key] ?? 0));
  return { totals, options: { verify: true, tally } };
}

test.each([...Object.keys(SHAPES), 'random', 'replicated'])('a sound shrink and expand of %s pass', async (shape) => {
  const name = await create(shape);
  const { totals, options } = tallying();
  for (const count of [4, 6]) await mover.finish([name], count, options);
  expect(totals.mismatches).toBe(0);
  expect(totals.rowsVerified).toBeGreaterThanOrEqual(ROWS);
});

test.each(['plain', 'tree', 'keyed_pair'])(
  'a row of %s that is changed in transit undoes its move, and a retry is right',
  async (shape) => {
    const name = await create(shape);
    const contents = await contentsOf(user, name);
    const { totals, options } = tallying();
    const outcomes = await mover.step([name], 4, { ...options, session: spoiling(mover.session) });
    expect([outcomes[name].error?.message, totals.mismatches]).toEqual([expect.stringMatching(FAILED), 1]);
    expect(await contentsOf(user, name)).toBe(contents);
    await mover.finish([name], 4, options);
    expect(await contentsOf(user, name)).toBe(contents);
  },
);

test('without --verify the same fault goes unseen', async () => {
  const name = await create('plain');
  const contents = await contentsOf(user, name);
  await mover.finish([name], 4, { session: spoiling(mover.session) });
  expect(await contentsOf(user, name)).not.toBe(contents);
});

test('a write that waits for a verified move neither fails it nor is lost', async () => {
  const name = await create('plain');
  let writing;
  const write = () => void (writing = user.execute(`INSERT INTO ${name} VALUES (-1, 0, 0)`));
  await mover.finish([name], 4, { verify: true, ...before(/^DELETE FROM ONLY/, write) });
  expect([await writing, await contentsOf(user, name)]).toEqual([1, expect.stringMatching(`^${ROWS + 1} `)]);
});

test('the locked method is verified too', async () => {
  const name = await create('plain');
  const contents = await contentsOf(user, name);
  const [{ oid }] = await user.query('SELECT $1::regclass::oid', [name]);
  const { totals, options } = tallying();
  const resize = (session, size) => cluster.tables.resize(cluster, session, oid, size, { ...OPTIONS, ...options });
  await expect(resize(spoiling(mover.session), shrinkTo(4))).rejects.toThrow(FAILED);
  for (const size of [shrinkTo(4), expandTo(6)]) expect(await resize(mover.session, size)).toEqual({ state: 'done' });
  expect([totals, await contentsOf(user, name)]).toEqual([{ rowsVerified: 2 * ROWS, mismatches: 1 }, contents]);
});
