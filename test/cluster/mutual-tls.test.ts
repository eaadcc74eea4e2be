// Temporal's development server has no TLS of its own, so a TLS listener that demands a client certificate fronts it.
import { once } from 'node:events';
import { readFile } from 'node:fs/promises';
import { connect } from 'node:net';
import { join } from 'node:path';
import { pipeline } from 'node:stream';
import { createServer } from 'node:tls';
import { expect, test } from '@jest/globals';
import { issueCertificates } from '../support/certificates.js';
import { writePlan } from '../support/plans.js';
import { openRig } from '../support/rig.js';

test('a command and a worker reach Temporal with a client certificate, and not without one', async () => {
  const rig = await openRig();
  const file = (name) => join(rig.folder, name);
  await issueCertificates(rig.folder, 'localhost');
  const [ca, cert, key] = await Promise.all(['ca.pem', 'server.pem', 'server.key'].map((name) => readFile(file(name))));
  // This starts the local server, and no worker.
  await rig.succeed('schedule', 'list');
  const [host, port] = (await rig.address()).split(':');
  const front = createServer({ ca, cert, key, requestCert: true, ALPNProtocols: ['h2'] }, (client) =>
    pipeline(client, connect(Number(port), host), client, () => undefined),
  );
  await once(front.listen(0, '127.0.0.1'), 'listening');
  try {
    Object.assign(rig.env, {
      TEMPORAL_ADDRESS: `127.0.0.1:${front.address().port}`,
      TEMPORAL_TLS_SERVER_NAME: 'localhost',
      TEMPORAL_TLS_SERVER_CA_CERT_PATH: file('ca.pem'),
    });
    expect(await rig.rebalance()).toMatchObject({
      exitCode: 1,
      stderr: expect.stringContaining('Cannot reach Temporal'),
    });

    Object.assign(rig.env, {
      TEMPORAL_TLS_CLIENT_CERT_PATH: file('client.pem'),
      TEMPORAL_TLS_CLIENT_KEY_PATH: file('client.key'),
    });
    rig.ggflow('worker');
    const plan = await writePlan(rig, { move: { 0: 'sdw4' } });
    expect(await rig.complete('--plan', plan.file, '--move-method', 'staged')).toMatchObject({ outcome: 'done' });
    expect(await rig.complete('--rollback')).toMatchObject({ outcome: 'rolledBack' });
    expect(await rig.succeed('doctor')).not.toContain('no login');
  } finally {
    front.close();
    await rig.close();
  }
});
