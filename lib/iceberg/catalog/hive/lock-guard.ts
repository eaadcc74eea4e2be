// A program. It starts when a committer dies or gives up while it may hold a lock, and releases that after its lease.
import { setTimeout as sleep } from 'node:timers/promises';
import { releaseLocksOf, type LockRequest } from './lock.js';

const TRIES = 5;

const request = JSON.parse(process.argv[2]!) as LockRequest;
const agent = process.argv[3]!;
for (let left = TRIES; left > 0; left--) {
  await sleep(request.leaseMs);
  const [{ status }] = await Promise.allSettled([releaseLocksOf(request, agent)]);
  if (status === 'fulfilled') break;
}
