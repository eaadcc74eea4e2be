import { Refusal } from '../../lib/base/errors.js';
import { lastKnownHome } from '../../workers/home.js';
import { ensureService } from '../../workers/temporal.js';
import { approve, choose, pause, resume } from '../../workflows/rebalance/contracts.js';
import { isRunning, within, type RunLink } from '../shared/run-link.js';
import { linkTo } from './link.js';
import { requestOf } from './request.js';

const ANSWER_WITHIN_MS = 60_000;

/** A signal goes before the worker starts, so that a pause is in force from its first moment. An Update needs the worker. */
async function tell(kind: 'signal' | 'update', send: (link: RunLink) => Promise<string>): Promise<void> {
  const home = await lastKnownHome();
  const link = await linkTo(home, await ensureService(home, false));
  if (!(await isRunning(link)))
    throw new Refusal(
      'No rebalance is running. "ggflow status" shows the last one, and ggrebalance starts or resumes one.',
    );
  if (kind === 'update') await ensureService(home, true);
  console.log(await within(link, ANSWER_WITHIN_MS, () => send(link)));
  if (kind === 'signal') await ensureService(home, true);
}

export const sendApproval = (flags: object): Promise<void> =>
  tell('update', ({ handle }) => handle.executeUpdate(approve, { args: [flags] }));

export const sendDecision = (choice: string, { step }: { step?: string }): Promise<void> =>
  tell('update', ({ handle }) => handle.executeUpdate(choose, { args: [{ stepId: step, choice }] }));

export const sendPause = (): Promise<void> =>
  tell('signal', async ({ handle }) => {
    await handle.signal(pause);
    return 'Pausing at the next safe point. "ggflow resume" goes on.';
  });

export async function sendResume(flags: object): Promise<void> {
  const { duration, end } = await requestOf(flags);
  await tell('signal', async ({ handle }) => {
    await handle.signal(resume, { duration, end });
    return 'Resumed.';
  });
}

export const sendCancel = (): Promise<void> =>
  tell('signal', async ({ handle }) => {
    await handle.cancel();
    return 'Cancelling at the next safe point.';
  });
