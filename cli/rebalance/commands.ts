import { Option, type Command } from 'commander';
import { EXIT, example } from '../shared/exit.js';
import { addRequestFlags, requestOf } from './flags.js';
import { showPlan, type PlanFiles } from './show-plan.js';
import { startOrRejoin } from './start.js';

interface Flags extends PlanFiles {
  readonly progress: boolean;
}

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
    .option('-c, --clean', 'drop the ledger of a finished run')
    .option('--detach', 'return once the run has passed preflight')
    .option('--take-over', 'continue a run whose Temporal service is lost')
    .addHelpText(
      'after',
      example(
        'ggrebalance --mirror-mode grouped --show-plan',
        'ggrebalance -x 6 -A sdw4,sdw5 -R sdw1,sdw3 -d /data1/primary,/data1/mirror --duration 6',
      ),
    )
    .action(async ({ topology, savePlan, planSvg, progress, ...flags }: Flags) => {
      const input = await requestOf({ ...flags, noProgress: !progress || undefined });
      if (input.showPlan || topology || savePlan || planSvg) {
        await showPlan(input, { topology, savePlan, planSvg });
        process.exitCode = EXIT.done;
      } else process.exitCode = await startOrRejoin(input);
    });
