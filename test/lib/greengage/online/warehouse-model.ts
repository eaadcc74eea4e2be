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
export function createWarehouse({ hashing, keyColumns, isUnique, leaves, segments }, ignoredWait = undefined) {
  function segmentFor(key, { segments, column }) {
    if (hashing === 'modulo') return key % segments;
    return SEGMENTS[segments][column === undefined || keyColumns === 1 ? key : key % (7 + column)];
  }
  const segmentAtRest = (key, segments) => (hashing === 'random' ? clock % segments : segmentFor(key, { segments }));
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
    for (const placement of [next.transit?.writes].filter(Boolean)) {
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
    const before = rows.length;
    clock++;
    for (const row of current().filter((row) => turnsWrites || row.leaf === leaf)) {
      const takesDeparting = which === 'departing' || hashing === 'random';
      if (takesDeparting ? row.segment < to.segments : row.segment === segmentFor(row.key, to)) continue;
      row.died = clock;
      rows.push({ key: row.key, leaf: row.leaf, segment: segmentFor(row.key, to), born: clock });
    }
    if (turnsWrites) setPolicy({ width: policy.width, transit: { writes: to } });
    else moved.add(leaf);
    if (rows.length > before || rows.some((row) => row.leaf === leaf && row.died)) barrier = undefined;
  }

  const step = () =>
    nextStep(
      {
        ...policy,
        hashing,
        keyColumns,
        widestColumn,
        isUnique,
        isPartitioned: leaves > 1,
        hasMoved: moved.size === leaves,
      },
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
      const segment = policy.transit ? segmentFor(key, policy.transit.writes) : segmentAtRest(key, policy.width);
      // A unique index sees one segment.
      if (isUnique && current().some((row) => row.key === key && row.segment === segment)) return;
      rows.push({ key, leaf: key % leaves, segment, born: ++clock });
    },
    delete(key) {
      clock++;
      for (const row of current().filter((row) => row.key === key)) row.died = clock;
    },
    /** A table at rest on so many segments takes the place of the first leaf, if the server and our trigger let it. */
    exchange(width) {
      const { writes = { segments: policy.width }, strays } = policy.transit ?? {};
      const fitsWrites = width === writes.segments && writes.column === undefined;
      const fits = strays === 'anywhere' || (strays === 'departing' ? width >= writes.segments : fitsWrites);
      if (leaves === 1 || isUnique || width > policy.width || !fits) return;
      // The command's lock ends every older plan.
      for (const transaction of transactions.values()) transaction.plan = undefined;
      rows.splice(0, rows.length, ...rows.filter(({ leaf }) => leaf !== 0));
      clock++;
      for (const key of [0, 3, 6, 9, 12, 15])
        rows.push({ key, leaf: 0, segment: segmentAtRest(key, width), born: clock });
      moved.delete(0);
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
      plan.transit || hashing === 'random'
        ? segment < plan.width
        : segment === segmentFor(key, { segments: plan.width });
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
