// Which request a command stands for: the one that it names, one whose outcome was never reported, or a new one.
import { randomUUID } from 'node:crypto';
import { messageOf } from '../../lib/base/errors.js';
import {
  adoptOrphan,
  forgetUnreported,
  listUnreported,
  lockAsAwaited,
  recordUnreported,
} from '../../lib/ledger/unreported.js';
import { withSession } from '../../lib/postgres/session.js';
import { connectUnreported } from '../../workers/cut-off.js';
import { warn } from './output.js';

export interface RequestId {
  readonly id: string;
  readonly origin: 'given' | 'new' | 'taken up';
  /** Call once the outcome has been told. From then on, the same command is a new request. */
  markReported(): Promise<void>;
}

/** `commands` are this command's key, and then any that it had in earlier releases. */
export async function chooseRequestId(commands: readonly [string, ...string[]], given?: string): Promise<RequestId> {
  const named = (id: string, origin: RequestId['origin']): RequestId => ({
    id,
    origin,
    // In a session of its own, since the first may have been lost over the hours.
    markReported: () =>
      withSession(connectUnreported(), (session) => forgetUnreported(session, commands, id)).catch((error: unknown) =>
        warn(
          `Request ${id} could not be noted as reported: ${messageOf(error)} ` +
            'The same command may take it up once more. For a new request, give a new --request-id.',
        ),
      ),
  });
  if (given !== undefined) return named(given, 'given');

  // It stays open, with its lock, for as long as the command lives.
  const session = await connectUnreported();
  const unreported = await listUnreported(session, commands);
  const orphan = await adoptOrphan(session, unreported);
  if (orphan) return named(orphan.id, 'taken up');
  if (unreported.length > 0)
    warn(`The same command is waiting for request ${unreported[0]!.id} elsewhere. This one is a second request.`);
  const id = randomUUID();
  await lockAsAwaited(session, id);
  await recordUnreported(session, { command: commands[0], id });
  return named(id, 'new');
}
