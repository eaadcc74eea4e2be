import { Command } from 'commander';
import { Refusal } from '../../lib/base/errors.js';
import { commandLine } from '../../lib/base/shell.js';
import type { ScheduledWork } from '../shared/scheduled.js';
import { addIcebergCommands } from './commands.js';
import { JOB_NAMES, requestOf } from './jobs.js';

const NOT_ON_A_SCHEDULE = {
  requestId: 'Each firing has a request id of its own. Drop --request-id.',
  detach: 'A scheduled job has no terminal. Drop --detach.',
  explain: 'Nobody would see what a scheduled job explains. Drop --explain.',
  dryRun: 'Nobody would see what a scheduled job explains. Drop --dry-run.',
};

/** `words` are a command as it follows `ggflow`. Without a request id, each run of its workflow takes its own. */
export async function scheduledJob(words: readonly string[]): Promise<ScheduledWork> {
  const job = JOB_NAMES.find((name) => words[0] === 'iceberg' && name === words[1]);
  if (!job)
    throw new Refusal(
      `"${words.slice(0, 2).join(' ')}" cannot be scheduled. Give iceberg and one of ${JOB_NAMES.join(', ')}.`,
    );
  const program = new Command('ggflow').exitOverride();
  addIcebergCommands(program);
  const command = program.commands[0]!.commands.find((each) => each.name() === job)!.action(() => undefined);
  program.parse(words, { from: 'user' });

  const flags = command.opts();
  for (const [key, refusal] of Object.entries(NOT_ON_A_SCHEDULE)) if (key in flags) throw new Refusal(refusal);
  const [table] = command.processedArgs as [string];
  const { workflowType, input } = await requestOf(job)(table, flags);
  return {
    defaultName: `${job}-${table ?? flags.foreignTable}`,
    workflowType,
    inputFor: (cluster) => ({ ...input, cluster }),
    memo: { job: commandLine(words) },
  };
}
