// The commands that run or check ggflow's own processes, with their flags and help.
import { Command, Option } from 'commander';
import { DATA_TASK_QUEUE, TASK_QUEUE } from '../../workflows/shared/queues.js';
import { DEFAULT_GATEWAY, collect, commaSeparated, example, onDemand, wholeNumber } from '../shared/flags.js';

export function addServiceCommands(program: Command): void {
  program
    .command('worker')
    .description(
      "Run a worker in the foreground. The ggflow queue's worker belongs on the coordinator, as the cluster's owner.",
    )
    .addOption(new Option('--queue <name>', 'serve only this queue').choices([TASK_QUEUE, DATA_TASK_QUEUE]))
    .addOption(new Option('--metrics <ip:port>', 'expose Prometheus metrics at /metrics').env('GGFLOW_METRICS'))
    .addHelpText('after', example('TEMPORAL_ADDRESS=127.0.0.1:7233 ggflow worker --metrics 127.0.0.1:9464'))
    .action(onDemand(async () => (await import('./worker.js')).serveQueues));

  program
    .command('stop')
    .description(
      "Stop this cluster's local Temporal server and worker. Pause first: a step cut short waits for the next command.",
    )
    .addHelpText('after', example('ggflow stop'))
    .action(onDemand(async () => (await import('./stop.js')).stopService));
}

export function addGatewayCommand(program: Command): void {
  program
    .command('gateway')
    .description('Serve Iceberg tables to the segments, for attached tables and pxf_fdw, in the foreground.')
    .option('--listen <host:port>', 'where to listen', DEFAULT_GATEWAY)
    .option(
      '--catalog <name|url>',
      'serve this catalog; may be repeated (default: GGFLOW_CATALOG and all configured ones)',
      collect,
    )
    .option('--warehouse <location>', 'of the one --catalog')
    .option('--allow <addresses>', 'admit these addresses or CIDR ranges besides the segment hosts', commaSeparated)
    .option('--tls-cert <file>', "the gateway's certificate, for gpfdists://")
    .option('--tls-key <file>', 'its private key')
    .option('--tls-ca <file>', 'admit just the clients with a certificate from this authority')
    .option('--no-pxf', 'serve attached tables only')
    .option(
      '--max-streams <count>',
      'reads and inserts at once, each segment counting as one',
      wholeNumber(1, 100_000),
      512,
    )
    .addHelpText('after', example('ggflow gateway --listen 0.0.0.0:5888 --catalog thrift://metastore:9083'))
    .action(onDemand(async () => (await import('./gateway.js')).serveGateway));
}

export function addDoctorCommand(program: Command): void {
  program
    .command('doctor')
    .description('Check every prerequisite, and change nothing.')
    .option('--json', 'print the findings as JSON')
    .addHelpText('after', example('ggflow doctor'))
    .action(onDemand(async () => (await import('./doctor.js')).doctor));
}

export function addSandboxCommands(program: Command): void {
  const sandbox = program
    .command('sandbox')
    .description('A stand-in cluster of PostgreSQL servers, to rehearse on.')
    .addHelpText('after', example('eval "$(ggflow sandbox up)"', 'ggflow sandbox down'));
  sandbox
    .command('up')
    .description(
      'Start one, with its own Temporal server, worker and Iceberg catalog, and print the environment that reaches it.',
    )
    .option('--topology <file>', 'default: nine unbalanced segments on three hosts')
    .option('--spare-hosts <hosts>', 'empty hosts to have, besides sdw1 to sdw8')
    .option('--no-iceberg', 'start no MinIO and no JDBC catalog')
    .option('--json', 'print the environment as JSON')
    .addHelpText('after', example('eval "$(ggflow sandbox up)"'))
    .action(onDemand(async () => (await import('./sandbox.js')).sandboxUp));
  sandbox
    .command('down')
    .description('Stop it and delete its files.')
    .addHelpText('after', example('ggflow sandbox down'))
    .action(onDemand(async () => (await import('./sandbox.js')).sandboxDown));
}

export function addToolsCommand(program: Command): void {
  program
    .command('tools')
    .description(
      "Install Temporal's CLI, and the sandbox's PostgreSQL and MinIO, from conda-forge unless they are on PATH.",
    )
    .option('--temporal-only', 'leave out what only the sandbox needs')
    .addHelpText('after', example('ggflow tools --temporal-only'))
    .action(onDemand(async () => (await import('./tools.js')).installTools));
}
