import { once } from 'node:events';
import { createServer, type AddressInfo } from 'node:net';

/** Undefined if the port is taken. With 0, one that is free. */
export async function portIfFree(address: string, port: number): Promise<number | undefined> {
  const listener = createServer().listen(port, address);
  try {
    await once(listener, 'listening');
  } catch {
    return undefined;
  }
  const bound = (listener.address() as AddressInfo).port;
  await once(listener.close(), 'close');
  return bound;
}
