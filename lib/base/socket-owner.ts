// Which user is at the other end of a loopback connection. TCP does not say, but the kernel's tables of sockets do.
import { readSync } from 'node:fs';
import type { Socket } from 'node:net';
import { endianness } from 'node:os';

export const SOCKET_TABLES = ['/proc/net/tcp', '/proc/net/tcp6'];

/** A table that changes while it is read may leave a socket out. */
const TRIES = 3;

type Ends = Pick<Socket, 'localAddress' | 'localPort' | 'remoteAddress' | 'remotePort'>;

/** The two ways in which the tables spell an IPv4 address: by itself, and mapped into IPv6. */
function spellingsOf(address: string, port: number): string[] {
  const plain = Buffer.from(address.split('.').map(Number));
  const mapped = Buffer.concat([Buffer.from('00000000000000000000ffff', 'hex'), plain]);
  return [plain, mapped].map((bytes) => {
    const words = endianness() === 'LE' ? bytes.swap32() : bytes;
    return `${words.toString('hex')}:${port.toString(16).padStart(4, '0')}`.toUpperCase();
  });
}

export function ownerIn(
  table: string,
  { localAddress, localPort, remoteAddress, remotePort }: Ends,
): number | undefined {
  if (!localAddress || !remoteAddress) return undefined;
  const peer = spellingsOf(remoteAddress, remotePort!);
  const ours = spellingsOf(localAddress, localPort!);
  for (const line of table.split('\n')) {
    const [, from = '', to = '', , , , , uid, , inode] = line.trim().split(/\s+/);
    // A socket that its process has closed has no inode, and is listed as root's.
    if (peer.includes(from) && ours.includes(to) && inode !== '0') return Number(uid);
  }
  return undefined;
}

function readFromStart(fd: number): string {
  const buffer = Buffer.alloc(2 ** 16);
  let text = '';
  for (;;) {
    const length = readSync(fd, buffer, 0, buffer.length, text.length);
    if (length === 0) return text;
    text += buffer.toString('latin1', 0, length);
  }
}

/** `tables` are descriptors of SOCKET_TABLES, which go on showing the network namespace that they were opened in. */
export function ownerOfPeer(ends: Ends, tables: readonly number[]): number | undefined {
  for (let tries = 0; tries < TRIES; tries++) {
    for (const fd of tables) {
      const uid = ownerIn(readFromStart(fd), ends);
      if (uid !== undefined) return uid;
    }
  }
  return undefined;
}
