import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from '@jest/globals';
import { healthFaultsOf } from '../../lib/topology/run/drift.js';
import { eventually } from '../support/rig.js';

/** Repairs the cluster as its own utilities would have a person do. */
export async function heal(rig) {
  for (let tries = 0; ; tries++) {
    await rig.sql('SELECT gp_request_fts_probe_scan()');
    const ailments = healthFaultsOf(await rig.topology()).join();
    if (!ailments) return;
    expect({ tries, ailments }).toMatchObject({ tries: Math.min(tries, 20) });
    if (ailments.includes('Down')) await rig.utility('gprecoverseg', '-a', ...(tries > 2 ? ['-F'] : []));
    else if (!ailments.includes('Not synchronised')) await rig.utility('gprecoverseg', '-a', '-r');
    await sleep(1000);
  }
}

/** What a parked run says of the cluster must be so. */
async function expectTrue(rig, { stepId, cause }) {
  const topology = await rig.topology();
  const row = (dbid) => topology.find((segment) => segment.dbid === Number(dbid));
  if (stepId !== 'topology') return expect(cause).toMatch(/^Could not .*\. \S/);
  const claims = [...cause.matchAll(/dbid (\d+) \(content \d+\) is (down|a primary|a mirror)/g)];
  expect(claims.length).toBeGreaterThan(0);
  for (const [, dbid, claim] of claims) {
    if (claim !== 'down') expect(row(dbid).role).toBe(claim[2]);
    // A mirror whose primary was restarted comes back by itself, so it may since have.
    else expect(row(dbid).role).toBe('m');
  }
}

/** Runs a command, and sees its run through every park to the end. Returns what it parked on. */
export async function seeThrough(rig, args, { settled, onPark }) {
  const parks = [];
  for (let command = args; ; command = []) {
    const { exitCode, stdout, stderr } = await rig.rebalance(
      '--json',
      '--non-interactive-mode',
      '--no-progress',
      ...command,
    );
    const answer = stdout ? JSON.parse(stdout) : { stderr };
    if (exitCode === 0) return parks;
    await settled();
    if (answer.outcome === 'incomplete') {
      expect(answer.summary[0]).toMatch(/^(Down|Not )/);
      await heal(rig);
      return [...parks, 'incomplete'];
    }
    expect({ exitCode, answer, parks: parks.length < 8 }).toMatchObject({ exitCode: 3, parks: true });
    if (answer.phase === 'paused') continue;
    for (const failure of answer.failures) await expectTrue(rig, failure);
    parks.push(...answer.failures.map(({ stepId }) => stepId));
    await onPark();
    await heal(rig);
    await eventually('the decision is taken', async () => (await rig.ggflow('decide', 'retry')).exitCode !== 1);
    if ((await rig.status()).phase === 'finished') return parks;
  }
}
