// The local Temporal server, as its owner and another user of the machine meet it.
import { mkdtemp, readFile, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterEach, beforeEach, expect, test } from '@jest/globals';
import { execa } from 'execa';
import { daemonPid } from '../../lib/base/daemon.js';
import { ownerIn } from '../../lib/base/socket-owner.js';
import { canCloseServer } from '../../workers/closed-server.js';
import { built, eventually } from '../support/rig.js';
import { testIf } from '../support/server.js';

const NOBODY = 65534;
const withOtherUser = testIf(
  process.getuid() === 0 && (await canCloseServer()),
  'it needs root, and network namespaces',
);
let folder;

/** In a process of its own, which ends as a command does. */
const call = (name, env = {}) =>
  execa(
    process.execPath,
    [
      '--input-type=module',
      '-e',
      `const { ${name} } = await import(process.argv[1]); await ${name}({ folder: process.argv[2] }, false)`,
      built('workers/temporal.js'),
      folder,
    ],
    {
      env: { TEMPORAL_ADDRESS: '', GGFLOW_SANDBOX: '', ...env },
    },
  );
const ports = async () => JSON.parse(await readFile(join(folder, 'ports.json'), 'utf8'));
const serverPid = () => daemonPid({ folder, name: 'temporal' });

/** Whether anything at all comes back. */
async function answers(port, uid) {
  const script = `exec 3<>/dev/tcp/127.0.0.1/${port} && printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&3 && timeout 5 head -c 1 <&3 | wc -c`;
  return (await execa('bash', ['-c', script], { uid, cwd: '/', reject: false })).stdout === '1';
}

async function listeningPorts(pid) {
  const sockets = (await readFile(`/proc/${pid}/net/tcp`, 'utf8')).split('\n').map((line) => line.trim().split(/\s+/));
  return sockets.filter((fields) => fields[3] === '0A').map((fields) => parseInt(fields[1].split(':')[1], 16));
}

beforeEach(async () => void (folder = await mkdtemp(join(tmpdir(), 'ggflow-closed-'))));
afterEach(() => call('stopLocalService').finally(() => rm(folder, { recursive: true })));

withOtherUser(
  "another user reaches none of its ports, and the owner's CLI and browser reach theirs, also after a crash",
  async () => {
    await call('ensureService');
    const first = await ports();
    process.kill(serverPid(), 'SIGKILL');
    await eventually('the ports are free', async () => !(await listeningPorts('self')).includes(first.grpc));
    expect((await call('ensureService')).stderr).toBe('');
    const { grpc, ui } = await ports();
    expect({ grpc, ui, isClosed: true }).toEqual(first);

    await eventually(
      'the web UI is up',
      async () => (await fetch(`http://127.0.0.1:${ui}/api/v1/namespaces/default`)).ok,
    );
    const { stdout } = await execa('temporal', ['operator', 'cluster', 'health', '--address', `127.0.0.1:${grpc}`]);
    expect(stdout).toBe('SERVING');
    expect([await answers(ui), await answers(ui, NOBODY), await answers(grpc, NOBODY)]).toEqual([true, false, false]);

    // Its other ports are in its own namespace, and it has no socket in ours.
    expect((await listeningPorts(serverPid())).length).toBeGreaterThan(2);
    expect((await execa('ss', ['-Hltnp'])).stdout).not.toContain(`pid=${serverPid()},`);
    expect(await readFile(join(folder, 'temporal.log'), 'utf8')).toContain(`Turned away uid ${NOBODY}`);
  },
);

withOtherUser('GGFLOW_TEMPORAL_USERS admits those that it names, and refuses a name that is nobody', async () => {
  await expect(call('ensureService', { GGFLOW_TEMPORAL_USERS: 'no-such-user' })).rejects.toThrow('who is no user');
  await call('ensureService', { GGFLOW_TEMPORAL_USERS: 'nobody' });
  const { ui } = await ports();
  await eventually('the web UI is up', () => answers(ui));
  expect([await answers(ui, NOBODY), await answers(ui, NOBODY - 1)]).toEqual([true, false]);
});

test('where no namespace can be made, the server starts all the same, with a warning', async () => {
  await execa('ln', ['-s', '/bin/false', join(folder, 'unshare')]);
  const { stderr } = await call('ensureService', { PATH: `${folder}:${process.env.PATH}` });
  expect([stderr, (await ports()).isClosed]).toEqual([expect.stringContaining('has no login'), false]);
});

test('a socket is known by both its ends, also over IPv6, and one that has been closed belongs to nobody', () => {
  const ends = { localAddress: '127.0.0.1', localPort: 0x1c41, remoteAddress: '127.0.0.1', remotePort: 0xd000 };
  const line = (prefix, to, uid, inode) =>
    `0: ${prefix}0100007F:D000 ${prefix}0100007F:${to} 01 0:0 0:0 0 ${uid} 0 ${inode}`;
  expect(ownerIn([line('', '1C42', 5, 9), line('', '1C41', 7, 9)].join('\n'), ends)).toBe(7);
  expect(ownerIn(line('0000000000000000FFFF0000', '1C41', 7, 9), ends)).toBe(7);
  expect(ownerIn(line('', '1C41', 0, 0), ends)).toBeUndefined();
});
