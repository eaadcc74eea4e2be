// The commands of a rebalance, with their flags and help. What they do is in the other files here.
import { Argument, Command, Option } from 'commander';
import { CHOICES, END_BLOCKERS } from '../../lib/topology/run/defaults.js';
import { example, onDemand, parseNumber } from '../shared/flags.js';
import { addRequestFlags, addTableFlags } from './flags.js';

const planOnly = (flags: string, description: string): Option =>
  new Option(flags, description).conflicts(['rollback', 'clean']);

export const defineRebalance = (command: Command): Command =>
  addRequestFlags(
    command.description(
      'Shrink, expand, move or re-mirror the cluster. With no target, resume the unfinished run or even out the hosts.',
    ),
  )
    .option('-q, --quiet', 'print only warnings and errors')
    .option('-D, --detailed-progress', 'show tables, bytes, rate and time left on their own lines')
    .option('-S, --simple-progress', 'show progress on one line (default)')
    .option('--no-progress', 'show no progress')
    .option('--json', 'print the plan or the result as JSON')
    .optionsGroup('Plan only, and change nothing:')
    .option('-p, --show-plan', 'print the plan')
    .addOption(planOnly('--save-plan <file>', 'write the plan for review, and for --plan').conflicts('plan'))
    .addOption(planOnly('--plan-svg <file>', 'draw the cluster before and after'))
    .addOption(planOnly('--topology <file>', 'plan offline, from a dump of gp_segment_configuration').conflicts('plan'))
    .optionsGroup('Run:')
    .option('-T, --duration <h[:m[:s]]>', 'pause after this long')
    .option('-E, --end <time>', "pause at 'YYYY-MM-DD hh:mm:ss'")
    .option('-r, --rollback', 'undo the current or the last run')
    .option('-c, --clean', 'drop the ledger, with the reports and rates of finished runs')
    .option('--detach', 'return once the run has passed preflight')
    .option('--take-over', 'continue a run whose Temporal service is lost')
    .addHelpText(
      'after',
      example(
        'ggrebalance --mirror-mode grouped --show-plan',
        'ggrebalance -x 6 -A sdw4,sdw5 -R sdw1,sdw3 -d /data1/primary,/data1/mirror --duration 6',
      ),
    )
    .action(onDemand(async () => (await import('./rebalance.js')).planOrRun));

export function addStatusCommand(program: Command): void {
  program
    .command('status')
    .description(
      'Show the phase, each step, the time left, and what the rebalance waits for; also Iceberg jobs and schedules.',
    )
    .option('--json', 'print it as JSON')
    .option('--check', 'print one line, and exit 0 (OK), 1 (warning), 2 (critical) or 3 (unknown)')
    .addHelpText('after', example('ggflow status --json', 'ggflow status --check'))
    .action(onDemand(async () => (await import('./status.js')).showStatus));
}

export function addReportCommand(program: Command): void {
  program
    .command('report')
    .description(
      'Print the record of a rebalance in Markdown: what was planned and done, at what cost, and who decided.',
    )
    .argument('[plan]', "a run's id (default: the latest)")
    .option('--list', 'list the runs that the ledger has')
    .option('--json', 'print it as JSON')
    .addHelpText('after', example('ggflow report', 'ggflow report --list'))
    .action(onDemand(async () => (await import('./report.js')).showReport));
}

export function addControlCommands(program: Command): void {
  program
    .command('approve')
    .description('Approve the swap round that is waiting.')
    .option('--plan-id <id>', 'only if it belongs to this plan')
    .option('--round <number>', 'only if it is this round', parseNumber)
    .option('--allow-unlogged-loss', 'accept that it empties unlogged tables')
    .addHelpText('after', example('ggflow approve --round 1'))
    .action(onDemand(async () => (await import('./control.js')).sendApproval));

  program
    .command('decide')
    .description('Say what to do about a parked step, or end the sessions that are in the way.')
    .addArgument(new Argument('<choice>').choices([...CHOICES, END_BLOCKERS]))
    .option('--step <id>', 'default: every parked step')
    .option('--pid <pid>', `for ${END_BLOCKERS} (default: every blocker that status names)`, parseNumber)
    .addHelpText('after', example('ggflow decide skip --step move-3', `ggflow decide ${END_BLOCKERS} --pid 4711`))
    .action(onDemand(async () => (await import('./control.js')).sendDecision));

  program
    .command('pause')
    .description('Pause at the next safe point. No window lifts this pause.')
    .addHelpText('after', example('ggflow pause'))
    .action(onDemand(async () => (await import('./control.js')).sendPause));

  const resume = program
    .command('resume')
    .description('Go on with a paused run, or change how tables move, without following it.')
    .option('-T, --duration <h[:m[:s]]>', 'pause again after this long')
    .option('-E, --end <time>', "pause again at 'YYYY-MM-DD hh:mm:ss'");
  addTableFlags(resume)
    .addHelpText('after', example('ggflow resume --duration 4', 'ggflow resume --parallel 2 --max-table-rate 200'))
    .action(onDemand(async () => (await import('./control.js')).sendResume));

  program
    .command('cancel')
    .description('End the run at the next safe point, keeping what it has done.')
    .addHelpText('after', example('ggflow cancel'))
    .action(onDemand(async () => (await import('./control.js')).sendCancel));
}
