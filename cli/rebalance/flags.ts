import { resolve } from 'node:path';
import { Command, Option } from 'commander';
import { SETTING_DEFAULTS } from '../../lib/topology/run/defaults.js';
import { collect, parseNumber } from '../shared/flags.js';

/** The worker has another current folder. */
const absolute = (path: string): string => resolve(path);

const append = (text: string, earlier?: string): string => (earlier ? `${earlier},${text}` : text);

/** How tables move. `resume` has these too. */
export const addTableFlags = (command: Command): Command =>
  command
    .optionsGroup('Tables:')
    .addOption(
      new Option('--table-method <method>', 'locked is for an outage window (default: online)').choices([
        'online',
        'locked',
      ]),
    )
    .option(
      '-n, --parallel <count>',
      `tables to redistribute at once (1-96, default: ${SETTING_DEFAULTS.parallel})`,
      parseNumber,
    )
    .option('--max-table-rate <MB/s>', 'average limit for all tables together; 0 for none', parseNumber)
    .option('--table-order <file>', 'names or patterns, each with a rank; lower ranks move first', absolute)
    .option('--verify', "compare each table's row count and checksum before and after its move")
    .option('--end-blockers-after <time>', 'end sessions that hold the run up for h[:m[:s]], or 10m (default: off)');

const addTargetFlags = (command: Command): Command =>
  command
    .optionsGroup('Target:')
    .option('-x, --target-segment-count <count>', 'shrink or expand to this many segments (1-4096)', parseNumber)
    .option('--expand', 'add as many segments for each new host as the current hosts have')
    .addOption(
      new Option('-m, --mirror-mode <mode>', 'default: the one that the cluster is nearest to').choices([
        'grouped',
        'spread',
      ]),
    )
    .option('-H, --target-hosts <hosts>', 'the hosts to end on, separated by commas', append)
    .option('--target-hosts-file <file>', 'the same, one a line')
    .option('-A, --add-hosts <hosts>', 'hosts to add', append)
    .option('--add-hosts-file <file>', 'the same, one a line')
    .option('-R, --remove-hosts <hosts>', 'hosts to empty', append)
    .option('--remove-hosts-file <file>', 'the same, one a line')
    .option(
      '-d, --target-datadirs <primary,mirror>',
      'directory templates, with {content} and {hostname}; needed with new hosts; repeat it for each disk',
      collect,
    )
    .option('--target-datadirs-file <file>', 'the same, on a line for each disk')
    .option('--hosts-info <file>', 'CSV with a header: host, and optionally rack and weight')
    .option('--keep-roles', 'never let a mirror become the primary where it lies')
    .option('--inplace-swap-roles', 'allow both copies of a content on one host for a while')
    .option('--skip-rebalance', 'change the number of segments, and move none')
    .option('--seed <number>', "accepted for upstream's scripts: a request always gets the same plan", parseNumber)
    .option('--plan <file>', 'run exactly this saved plan', absolute);

/** The flags that say what to do and how, which `rebalance` and `schedule create` share. */
export const addRequestFlags = (command: Command): Command =>
  addTableFlags(addTargetFlags(command))
    .optionsGroup('Method:')
    .addOption(
      new Option(
        '--move-method <method>',
        'staged copies while the old mirror serves (default: staged, but not on Cloudberry)',
      ).choices(['gprecoverseg', 'staged']),
    )
    .option('--max-rate <MB/s>', 'bandwidth limit for each staged copy', parseNumber)
    .option(
      '-B, --batch-size <count>',
      `mirrors to move at once (1-128, default: ${SETTING_DEFAULTS.batchSize})`,
      parseNumber,
    )
    .option(
      '--copies-per-host <count>',
      `copies that one host sends or receives at once (default: ${SETTING_DEFAULTS.copiesPerHost})`,
      parseNumber,
    )
    .option('--replay-lag <GB>', 'hold a swap back while a mirror has more than this to replay', parseNumber)
    .option(
      '--lock-timeout <seconds>',
      `give way to other sessions after this (default: ${SETTING_DEFAULTS.lockTimeout})`,
      parseNumber,
    )
    .option('--retries <count>', `retries before a step parks (default: ${SETTING_DEFAULTS.retries})`, parseNumber)
    .option(
      '--worker-timeout <seconds>',
      `silence after which a worker counts as lost (default: ${SETTING_DEFAULTS.workerTimeout})`,
      parseNumber,
    )
    .option('-a, --analyze', 'analyze each table once it is redistributed')
    .option('--hba-hostnames', 'write host names, not addresses, in pg_hba.conf')
    .option('--skip-resource-estimation', 'do not measure segments or check disk space')
    .optionsGroup('Consent:')
    .option('-y, --approve-swap-roles', 'approve every swap round in advance')
    .option('--non-interactive-mode', 'approve swaps, never prompt, and exit 3 if a step parks')
    .option('--allow-unlogged-loss', 'accept that a swap empties unlogged tables on that segment')
    .option('--allow-untested-shrink', 'shrink in place on a server version where that was never run')
    .optionsGroup('Output:')
    .option('-l, --log-dir <folder>', 'default: ~/gpAdminLogs', absolute)
    .option('-v, --verbose', 'also log each table and utility call');
