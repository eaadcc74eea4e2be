// A program. It runs beside the local Temporal server, in that one's network namespace, and is the only way in. It inherits
// sockets that listen on the machine's loopback, and passes on the connections of the users that it is given. It ends with its input.
import { connect, createServer, type Socket } from 'node:net';
import { pipeline } from 'node:stream';
import { ownerOfPeer } from '../lib/base/socket-owner.js';
import type { RelaySetup } from './closed-server.js';

const { listeners, socketTables, uids } = JSON.parse(process.argv[2]!) as RelaySetup;
const turnedAway = new Set<number | undefined>();

function serve(client: Socket): void {
  client.on('error', () => undefined);
  const uid = ownerOfPeer(client, socketTables);
  if (uid === undefined || !uids.includes(uid)) {
    if (uid !== undefined && !turnedAway.has(uid)) console.error(`Turned away uid ${uid}. See GGFLOW_TEMPORAL_USERS.`);
    turnedAway.add(uid);
    client.destroy();
    return;
  }
  const server = connect({ host: '127.0.0.1', port: client.localPort!, noDelay: true, allowHalfOpen: true });
  pipeline(client, server, client, () => undefined);
}

for (const fd of listeners) createServer({ noDelay: true, allowHalfOpen: true }, serve).listen({ fd });
process.stdin.resume().on('end', () => process.exit(0));
