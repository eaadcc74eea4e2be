import { once } from 'node:events';
import { connect, createServer } from 'node:net';

/** Passes TCP through to a loopback port. It counts the bytes that come back, and can lose a reply. */
export async function startRelay(port) {
  const sockets = new Set();
  const relay = {
    bytesReturned: 0,
    /** The next request that matches reaches the server, and the connection is cut when the reply starts. */
    loseReplyTo: undefined,
    /** While set, no connection is taken once a reply has been lost. */
    staysDown: false,
    /** Sees the text of what clients send, before the server does, which waits for it. */
    onRequest: undefined,
    /** Sees the bytes that come back, and may change them. */
    onReply: undefined,
  };
  let hasLostReply = false;
  const server = createServer((client) => {
    if (relay.staysDown && hasLostReply) return client.destroy();
    const upstream = connect(port, '127.0.0.1');
    let isDoomed = false;
    const end = () => [client, upstream].forEach((socket) => (sockets.delete(socket), socket.destroy()));
    for (const socket of [client, upstream]) sockets.add(socket.on('error', end));
    client.on('close', end);
    upstream.on('end', () => client.end());
    client.on('data', async (bytes) => {
      client.pause();
      await relay.onRequest?.(bytes.toString('latin1'));
      client.resume();
      if (relay.loseReplyTo?.test(bytes.toString('latin1')))
        [isDoomed, hasLostReply, relay.loseReplyTo] = [true, true, undefined];
      upstream.write(bytes);
    });
    upstream.on('data', (bytes) => {
      relay.bytesReturned += bytes.length;
      relay.onReply?.(bytes);
      if (isDoomed && !bytes.includes('100 Continue')) end();
      else client.write(bytes);
    });
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  return Object.assign(relay, {
    port: server.address().port,
    stop: () => (sockets.forEach((socket) => socket.destroy()), once(server.close(), 'close')),
  });
}

export const portOf = (url) => Number(new URL(url).port);
