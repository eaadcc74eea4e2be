import { Refusal } from '../../lib/base/errors.js';
import { END_BLOCKERS } from '../../lib/topology/run/defaults.js';
import { settingsSchema } from '../../lib/topology/run/settings.js';
import { lastKnownHome } from '../../workers/home.js';
import { ensureService } from '../../workers/temporal.js';
import { approve, choose, pause, resume } from '../../workflows/rebalance/contracts.js';
import { isRunning, within, type RunLink } from '../shared/run-link.js';
import { linkTo } from './link.js';
import { readReport } from './ledger-view.js';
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

async function requireBlocker(pid?: number): Promise<void> {
  const blockers = (await readReport())?.blockers ?? [];
  if (blockers.some((blocker) => blocker.pid === (pid ?? blocker.pid))) return;
  throw new Refusal(
    `${pid ? `pid ${pid} is not` : 'No session is'} in the way of a rebalance. "ggflow status" names those that are.`,
  );
}

export async function sendDecision(choice: string, { step, pid }: { step?: string; pid?: number }): Promise<void> {
  if (choice === END_BLOCKERS) await requireBlocker(pid);
  await tell('update', ({ handle }) => handle.executeUpdate(choose, { args: [{ stepId: step, choice, pid }] }));
}

export const sendPause = (): Promise<void> =>
  tell('signal', async ({ handle }) => {
    await handle.signal(pause);
    return 'Pausing at the next safe point. "ggflow resume" goes on.';
  });

export async function sendResume(flags: object): Promise<void> {
  const input = await requestOf(flags);
  await tell('signal', async ({ handle }) => {
    await handle.signal(resume, { ...settingsSchema.parse(input), duration: input.duration, end: input.end });
    return 'Resumed.';
  });
}

export const sendCancel = (): Promise<void> =>
  tell('signal', async ({ handle }) => {
    await handle.cancel();
    return 'Cancelling at the next safe point.';
  });
