import { once } from 'node:events';
import { createServer } from 'node:net';
import { expect, test } from '@jest/globals';
import { portIfFree } from '../../sandbox/ports.js';

test('a port that a server holds is not offered, and another is', async () => {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address();
  expect([await portIfFree('127.0.0.1', port), await portIfFree('127.0.0.1', 0)]).toEqual([
    undefined,
    expect.any(Number),
  ]);
  await once(server.close(), 'close');
  expect(await portIfFree('127.0.0.1', port)).toBe(port);
});
