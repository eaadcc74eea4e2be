// One table of a warehouse, its sessions, and a worker that follows the protocol. It knows what the server does with a
// policy, a plan and a snapshot, and nothing of why the protocol is right.
import { range } from '../../../../lib/base/collections.js';
import { checkBarrier, raiseBarrier } from '../../../../lib/greengage/online/barriers.js';
import { segmentOf } from '../../../../lib/greengage/online/jump-hash.js';
import { nextStep } from '../../../../lib/greengage/online/protocol.js';

const TABLE = 1;
/** The segment of each value, for each number of segments. */
const SEGMENTS = range(8).map((segments) => range(80).map((value) => segmentOf((value + 1) * 0x9e3779b1, segments)));

export class Fault extends Error {}

/** `ignoredWait` makes the worker skip one kind of wait. */
export function createWarehouse({ keyColumns, isUnique, leaves, segments }, ignoredWait = undefined) {
  const segmentFor = (key, { segments, column }) =>
    SEGMENTS[segments][column === undefined || keyColumns === 1 ? key : key % (7 + column)];
  const rows = [];
  const transactions = new Map();
  let clock = 0;
  let policy = { width: segments };
  let target = segments;
  let moved = new Set();
  let barrier;
  let widestColumn = 0;

  const current = () => rows.filter(({ died }) => died === undefined);
  const census = () => ({
    at: 'now',
    lastExport: '',
    transactions: [...transactions.values()].map(({ id, snapshot, plan }) => ({
      id,
      horizon: snapshot === undefined ? null : String(snapshot),
      relations: plan ? [TABLE] : [],
    })),
  });

  function setPolicy(next) {
    for (const placement of [next.transit?.writes, next.transit?.moveTo].filter(Boolean)) {
      const needsEveryColumn = keyColumns > 1 && placement.column === undefined;
      if (placement.segments > next.width || (needsEveryColumn && placement.segments !== next.width)) {
        throw new Fault(`No hash function can serve ${JSON.stringify(next)}`);
      }
    }
    policy = next;
    moved = new Set();
    barrier = undefined;
  }

  function move({ to, rows: which, turnsWrites }) {
    const leaf = range(leaves).find((at) => !moved.has(at));
    const route = policy.transit.moveTo ?? policy.transit.writes;
    clock++;
    for (const row of current().filter((row) => turnsWrites || row.leaf === leaf)) {
      if (which === 'departing' ? row.segment < to.segments : row.segment === segmentFor(row.key, to)) continue;
      row.died = clock;
      rows.push({ key: row.key, leaf: row.leaf, segment: segmentFor(row.key, route), born: clock });
    }
    if (turnsWrites) setPolicy({ width: policy.width, transit: { writes: to } });
    else moved.add(leaf);
  }

  const step = () =>
    nextStep(
      { ...policy, keyColumns, widestColumn, isUnique, isPartitioned: leaves > 1, hasMoved: moved.size === leaves },
      target,
    );

  function sessionAt(slot) {
    if (!transactions.has(slot)) transactions.set(slot, { id: String(++clock) });
    return transactions.get(slot);
  }

  const actions = {
    snapshot: (slot) => (sessionAt(slot).snapshot = clock),
    release: (slot) => (sessionAt(slot).snapshot = undefined),
    plan: (slot) => (sessionAt(slot).plan ??= policy),
    end: (slot) => transactions.delete(slot),
    insert(key) {
      const segment = segmentFor(key, policy.transit?.writes ?? { segments: policy.width });
      // A unique index sees one segment.
      if (isUnique && current().some((row) => row.key === key && row.segment === segment)) return;
      rows.push({ key, leaf: key % leaves, segment, born: ++clock });
    },
    delete(key) {
      clock++;
      for (const row of current().filter((row) => row.key === key)) row.died = clock;
    },
    analyze: (column) => (widestColumn = column % keyColumns),
    aimAt: (count) => (target = count),
    crash() {
      moved = new Set();
      barrier = undefined;
    },
    work() {
      const next = step();
      if (!next) return;
      const waits = next.after.filter((wait) => wait !== ignoredWait);
      if (barrier?.purpose !== waits.join()) barrier = raiseBarrier(waits.join(), waits, new Set([TABLE]), census());
      if (checkBarrier(barrier, census()).blockers.length > 0) return;
      if (next.kind === 'declare') setPolicy(next.policy);
      else move(next);
    },
  };

  function requireFound(plan, snapshot) {
    const visible = rows.filter(({ born, died }) => born <= snapshot && !(died <= snapshot));
    const isFound = ({ key, segment }) =>
      plan.transit ? segment < plan.width : segment === segmentFor(key, { segments: plan.width });
    const missed = visible.find((row) => !isFound(row));
    if (missed) throw new Fault(`A plan for ${JSON.stringify(plan)} misses ${JSON.stringify(missed)}`);
  }

  /** Any session may now read with the plan that it has or a new one, and with the snapshot that it has or a new one. */
  function check() {
    for (const { plan = policy, snapshot = clock } of [...transactions.values(), {}]) {
      for (const usedPlan of [plan, policy]) for (const at of [snapshot, clock]) requireFound(usedPlan, at);
    }
    const keys = current().map(({ key }) => key);
    if (isUnique && new Set(keys).size < keys.length) throw new Fault('A unique key is there twice');
  }

  for (let key = 0; key < 24; key++) actions.insert(key);
  return {
    apply(action, argument) {
      actions[action](argument);
      check();
    },
    isFinished: () => step() === undefined,
    policy: () => policy,
    target: () => target,
    movedRows: () => rows.filter(({ died }) => died !== undefined).length,
  };
}
