// Who may call. Neither protocol has a password, and every role can read an external table's URL.
import { lookup } from 'node:dns/promises';
import { BlockList, isIP } from 'node:net';
import { Refusal } from '../../base/errors.js';
import { singleFlight } from '../../base/single-flight.js';
import type { Admission } from '../http/server.js';
import { LEDGER_DATABASE, type Connections } from './connections.js';

const familyOf = (address: string): 'ipv4' | 'ipv6' => (isIP(address) === 6 ? 'ipv6' : 'ipv4');
/** A host that has left the cluster is turned away after this long at most. */
const TRUSTED_MS = 30_000;
/** Strangers must not be able to keep the coordinator busy. */
const REREAD_MS = 1000;

/** From addresses and CIDR ranges. */
export function addressList(items: readonly string[]): BlockList {
  const list = new BlockList();
  for (const item of items) {
    const [, address = '', bits] = /^([^/]+)(?:\/(\d{1,3}))?$/.exec(item) ?? [];
    const width = isIP(address) === 6 ? 128 : 32;
    if (!isIP(address) || Number(bits ?? width) > width)
      throw new Refusal(`"${item}" is not an IP address or a range. Write it as 10.0.0.7 or 10.0.0.0/24.`);
    list.addSubnet(address, Number(bits ?? width), familyOf(address));
  }
  return list;
}

const LOOPBACK = addressList(['127.0.0.0/8', '::1']);

export const isLoopback = (address: string): boolean => isIP(address) > 0 && LOOPBACK.check(address, familyOf(address));

/** Mirrors too, since one may take over at any moment. */
export async function segmentAddresses(connections: Connections): Promise<string[]> {
  const rows = await connections.shared(LEDGER_DATABASE, (session) =>
    session.query<{ name: string }>(
      'SELECT DISTINCT unnest(ARRAY[hostname, address]) AS name FROM gp_segment_configuration WHERE content >= 0',
    ),
  );
  const found = await Promise.all(rows.map(({ name }) => lookup(name, { all: true }).catch(() => [])));
  return found.flat().map(({ address }) => address);
}

/** Admits `allowed`, and the addresses that `readSegments` gives, as they are now. */
export function admissionOf(allowed: BlockList, readSegments: () => Promise<readonly string[]>): Admission {
  const reading = singleFlight<void>(REREAD_MS);
  let segments = new BlockList();
  let readAt = -Infinity;
  const read = async (): Promise<void> => {
    segments = addressList((await readSegments()).map((address) => address.replace(/%.*/, '')));
    readAt = performance.now();
  };
  return async (address) => {
    const isIn = (list: BlockList): boolean => isIP(address) > 0 && list.check(address, familyOf(address));
    if (isIn(allowed)) return true;
    if (!isIn(segments) || performance.now() - readAt > TRUSTED_MS) await reading('', read);
    return isIn(segments);
  };
}
