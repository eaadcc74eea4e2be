// Loaded into the worker through NODE_OPTIONS. While the folder TEST_HOLDS has a file such as `before.writeShare.3`,
// that step waits, and says so with a file of the same name and `.reached`. With one that ends in `.open`, newcomers pass.
import { existsSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import process from 'node:process';

async function waitAt(context, moment, content) {
  const names = [`${moment}.${context.info.activityType}`, `${moment}.${context.info.activityType}.${content}`];
  for (const file of names.map((name) => join(process.env.TEST_HOLDS, name))) {
    if (!existsSync(file) || existsSync(`${file}.open`)) continue;
    writeFileSync(`${file}.reached`, '');
    while (existsSync(file)) await (context.heartbeat(), context.sleep(50));
  }
}

const interceptor = (context) => ({
  inbound: {
    async execute(input, next) {
      await waitAt(context, 'before', input.args[2]?.content);
      const result = await next(input);
      await waitAt(context, 'after', input.args[2]?.content);
      return result;
    },
  },
});

if (process.argv[1]?.endsWith('local-worker.js')) {
  // The worker's own copy, which in an earlier release is not this checkout's.
  const { Worker } = createRequire(process.argv[1])('@temporalio/worker');
  const create = Worker.create.bind(Worker);
  Worker.create = (options) => create({ ...options, interceptors: { activity: [interceptor] } });
}
