import { Argument, type Command } from 'commander';
import { Refusal } from '../../lib/base/errors.js';
import { lastKnownHome } from '../../workers/home.js';
import { ensureService } from '../../workers/temporal.js';
import { CHOICES, approve, choose, pause, resume } from '../../workflows/rebalance/contracts.js';
import { example } from '../shared/exit.js';
import { parseNumber, requestOf } from './flags.js';
import { isRunning, linkTo, within, type RunLink } from '../shared/run-link.js';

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

export function addControlCommands(program: Command): void {
  program
    .command('approve')
    .description('Approve the swap round that is waiting.')
    .option('--plan-id <id>', 'only if it belongs to this plan')
    .option('--round <number>', 'only if it is this round', parseNumber)
    .option('--allow-unlogged-loss', 'accept that it empties unlogged tables')
    .addHelpText('after', example('ggflow approve --round 1'))
    .action((flags: object) => tell('update', ({ handle }) => handle.executeUpdate(approve, { args: [flags] })));

  program
    .command('decide')
    .description('Say what to do about a parked step.')
    .addArgument(new Argument('<choice>').choices(CHOICES))
    .option('--step <id>', 'default: every parked step')
    .addHelpText('after', example('ggflow decide skip --step move-3'))
    .action((choice: string, { step }: { step?: string }) =>
      tell('update', ({ handle }) => handle.executeUpdate(choose, { args: [{ stepId: step, choice }] })),
    );

  program
    .command('pause')
    .description('Pause at the next safe point. No window lifts this pause.')
    .addHelpText('after', example('ggflow pause'))
    .action(() =>
      tell('signal', ({ handle }) =>
        handle.signal(pause).then(() => 'Pausing at the next safe point. "ggflow resume" goes on.'),
      ),
    );

  program
    .command('resume')
    .description('Go on with a paused run, without following it.')
    .option('-T, --duration <h[:m[:s]]>', 'pause again after this long')
    .option('-E, --end <time>', "pause again at 'YYYY-MM-DD hh:mm:ss'")
    .addHelpText('after', example('ggflow resume --duration 4'))
    .action(async (flags: object) => {
      const { duration, end } = await requestOf(flags);
      await tell('signal', ({ handle }) => handle.signal(resume, { duration, end }).then(() => 'Resumed.'));
    });

  program
    .command('cancel')
    .description('End the run at the next safe point, keeping what it has done.')
    .addHelpText('after', example('ggflow cancel'))
    .action(() => tell('signal', ({ handle }) => handle.cancel().then(() => 'Cancelling at the next safe point.')));
}
