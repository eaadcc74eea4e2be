// Moves that several tests make on a run.
import { expect } from '@jest/globals';
import { POSTMASTER_OF } from '../../lib/greengage/cluster/servers.js';
import { pairsOf } from '../../lib/topology/model/layout.js';
import { currentLayout, expectWhole } from './checks.js';
import { eventually } from './rig.js';

/**
 * Ends a server and its backends as a power cut would. Until init has reaped the postmaster, its pid file keeps
 * another from starting, and some inits take seconds.
 */
export const crash = (rig, { address, datadir }) =>
  rig.hosts.run(
    address,
    `${POSTMASTER_OF}
     pid=$(postmaster_of "$ROOT$1") || return 0
     kill -STOP $pid; kill -KILL $(pgrep -P $pid) $pid || true
     for ((tries = 0; tries < 200; tries++)); do [ -e /proc/$pid ] || return 0; sleep 0.05; done`,
    [datadir],
  );

export const pairOf = async (rig, content) => pairsOf(await rig.topology())[content];

/** What the command prints and exits with when it stops short of the end. */
export async function stopping(rig, exitCode, ...args) {
  const result = await rig.rebalance('--json', '--no-progress', ...args);
  expect(result.exitCode === exitCode ? exitCode : `${result.exitCode}\n${result.stderr}`).toBe(exitCode);
  return JSON.parse(result.stdout);
}

/** A run that has passed preflight and done nothing, since no step fits in a second. */
export async function startPaused(rig, ...args) {
  const status = await stopping(rig, 3, '--duration', '0:0:1', ...args);
  expect(status).toMatchObject({ phase: 'paused', stepsDone: 0 });
  return status;
}

/** The one-line answer of a command that must be refused. */
export async function refusal(command) {
  const { exitCode, stderr } = await command;
  expect({ exitCode, stderr }).toMatchObject({ exitCode: 2 });
  expect(stderr).not.toMatch(/^\s+at .*:\d+/m);
  return stderr;
}

export async function expectRollsBackTo(rig, layout) {
  expect(await rig.complete('--rollback')).toMatchObject({ outcome: 'rolledBack' });
  expect(await currentLayout(rig)).toEqual(layout);
  await expectWhole(rig);
}

/** Returns a function that waits for a line logged from now on. */
export async function watchJournal(rig) {
  const { length } = await rig.journal();
  return (pattern) =>
    eventually(`the log has ${pattern}`, async () => pattern.exec((await rig.journal()).slice(length)));
}
