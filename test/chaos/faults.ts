// Faults that strike from outside the worker. Each waits for its moment, strikes once, and says what it did.
import { readFile, readdir, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { isAlive } from '../../lib/base/daemon.js';
import { pollUntil } from '../../lib/base/poll.js';
import { isServerRunning, startServer } from '../../lib/greengage/cluster/servers.js';
import { dataSegments } from '../../lib/topology/model/topology.js';
import { IS_REAL } from '../support/rig.js';
import { crash } from '../support/runs.js';

const when = async ({ signal }, check) => {
  let value;
  await pollUntil(async () => (value = await check()), { signal, intervalMs: 40 });
  return value;
};
const logged = (chaos, pattern) => when(chaos, async () => pattern.exec(await chaos.rig.journal()));

/** What an operator does for a primary that had no mirror to fail over to. */
async function restartPrimaries(rig, segments) {
  const now = await rig.topology().catch(() => segments);
  for (const segment of now.filter(({ dbid, role }) => role === 'p' && segments.some((lost) => lost.dbid === dbid))) {
    if (!(await isServerRunning(rig.hosts, segment))) await startServer(rig, segment);
  }
}

export const FAULTS = {
  async 'a killed utility'(chaos) {
    const { rig, random } = chaos;
    const jobs = join(rig.stateDir, 'jobs');
    const kind = IS_REAL ? 'a move' : random.pick(['a move', 'a swap']);
    if (kind === 'a swap') await logged(chaos, /Executing role swaps/);
    const runningPid = async () => {
      for (const job of (await readdir(jobs).catch(() => [])).filter((name) => name.startsWith('recover'))) {
        const pid = Number(await readFile(join(jobs, job, 'pid'), 'utf8').catch(() => 0));
        if (pid && isAlive(pid)) return pid;
      }
    };
    const pid = await when(chaos, runningPid);
    await sleep(random.below(IS_REAL ? 8000 : 900));
    if (!isAlive(pid)) return undefined;
    const group =
      random.pick([true, false]) && Number((await readFile(`/proc/${pid}/stat`, 'utf8')).split(') ')[1].split(' ')[2]);
    process.kill(group ? -group : pid, 'SIGKILL');
    return `killed gprecoverseg (${kind})${group ? ' with its wrapper' : ''}`;
  },

  async 'a Temporal restart'(chaos) {
    await logged(chaos, chaos.random.pick([/Tables to process/, /About to move/, /Executing role swaps/]));
    await sleep(chaos.random.below(800));
    process.kill(await chaos.rig.pidOf('temporal'), 'SIGKILL');
    return 'killed the Temporal server';
  },

  async 'a host lost'(chaos) {
    const { rig, random } = chaos;
    // A real run meets several faults, and this one comes in a later batch of moves.
    const [, from, to] = await logged(
      chaos,
      new RegExp(`${IS_REAL ? 'Executing role swaps[^]*' : ''}About to move .* from (\\w+):.* to (\\w+):`),
    );
    const host = random.pick([from, to]);
    await sleep(random.below(IS_REAL ? 8000 : 1500));
    const residents = dataSegments(await rig.topology()).filter((segment) => segment.host === host);
    chaos.outages.add(host);
    await Promise.all(residents.map((segment) => crash(rig, segment)));
    const mark = IS_REAL ? join(chaos.folder, `lost-${host}`) : rig.pathOn(host, 'down');
    await writeFile(mark, '');
    await sleep(4000 + random.below(8000));
    await rm(mark);
    await restartPrimaries(rig, residents).finally(() => chaos.outages.delete(host));
    return `lost ${host}, the ${host === to ? 'target' : 'source'} of a move`;
  },

  async 'a primary killed at cut-over'(chaos) {
    const { rig, random } = chaos;
    const [, content] = await logged(chaos, /About to move dbid \d+ \(content (\d+)/);
    const primary = (await rig.topology()).find(
      (segment) => segment.content === Number(content) && segment.role === 'p',
    );
    await logged(chaos, new RegExp(`Cutting over to the copy of content ${content} `));
    const delay = random.below(IS_REAL ? 2500 : 700);
    await sleep(delay);
    chaos.outages.add(primary);
    await crash(rig, primary);
    await sleep(8000);
    await restartPrimaries(rig, [primary]).finally(() => chaos.outages.delete(primary));
    return `killed the primary of content ${content}, ${delay} ms into its cut-over`;
  },

  /** The tripwire freezes it. It thaws once another worker has had time to retry. */
  async 'a frozen worker'(chaos) {
    const { rig } = chaos;
    const wire = await when(chaos, async () =>
      (await chaos.tripwires()).find(({ signal, tripped }) => signal === 'SIGSTOP' && tripped),
    );
    const frozen = await rig.pidOf('worker');
    const relief = rig.ggflow('worker');
    try {
      await sleep(10_000 + chaos.random.below(6000));
    } finally {
      if (isAlive(frozen)) process.kill(frozen, 'SIGCONT');
      chaos.signal.addEventListener('abort', () => relief.kill('SIGKILL'));
    }
    return `froze the worker in ${wire.activity}`;
  },
};
