import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { Fault, createWarehouse } from './warehouse-model.js';

const SEED = Number(process.env.SEED ?? 1);
const size = fc.integer({ min: 1, max: 7 });
const shapes = fc
  .record({
    hashing: fc.constantFrom('jump', 'jump', 'modulo', 'random'),
    keyColumns: fc.integer({ min: 1, max: 2 }),
    isUnique: fc.boolean(),
    leaves: fc.constantFrom(1, 3),
    segments: size,
  })
  .filter(({ hashing, keyColumns }) => hashing === 'jump' || keyColumns === 1)
  .filter(({ hashing, isUnique }) => hashing !== 'random' || !isUnique);
const event = (weight, actions, argument) => ({ weight, arbitrary: fc.tuple(fc.constantFrom(...actions), argument) });
const events = fc.array(
  fc.oneof(
    event(10, ['work'], fc.constant(0)),
    event(10, ['snapshot', 'release', 'plan', 'end'], fc.nat(2)),
    event(5, ['insert', 'insert', 'delete'], fc.nat(40)),
    event(2, ['aimAt', 'exchange'], size),
    event(1, ['crash', 'analyze'], fc.nat(1)),
  ),
  { minLength: 20, maxLength: 80 },
);

/** Two reports overlap for ever, each with a plan and a snapshot, and a writer never pauses. */
function finishUnderLoad(warehouse) {
  warehouse.apply('end', 2);
  for (let tick = 0; tick < 60 && !warehouse.isFinished(); tick++) {
    for (const action of ['end', 'snapshot', 'plan']) warehouse.apply(action, tick % 2);
    warehouse.apply('insert', 20 + tick);
    warehouse.apply('work');
  }
}

const histories = (ignoredWait) =>
  fc.property(fc.noBias(shapes), fc.noBias(size), fc.noBias(events), (shape, target, history) => {
    const warehouse = createWarehouse(shape, ignoredWait);
    for (const [action, argument] of [['aimAt', target], ...history]) warehouse.apply(action, argument);
    finishUnderLoad(warehouse);
    expect(warehouse.policy()).toEqual({ width: warehouse.target() });
  });

test('through crashes and changes of mind, no session is misled, keys stay unique, and the table arrives', () => {
  fc.assert(histories(), { seed: SEED, numRuns: 400 });
});

test.each(['plans', 'snapshots'])('without the wait for older %s, a session is misled', (wait) => {
  const { errorInstance } = fc.check(histories(wait), { seed: SEED, numRuns: 400, endOnFailure: true });
  expect(errorInstance).toBeInstanceOf(Fault);
});

test('a table that is sent back before any row has moved moves none', () => {
  const warehouse = createWarehouse({ hashing: 'jump', keyColumns: 2, isUnique: true, leaves: 1, segments: 6 });
  for (const [action, argument] of [['aimAt', 4], ['work'], ['aimAt', 6], ['work']]) warehouse.apply(action, argument);
  expect(warehouse.policy()).toEqual({ width: 6 });
  expect(warehouse.movedRows()).toBe(0);
});
