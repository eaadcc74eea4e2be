// Loaded into the worker through NODE_OPTIONS. It strikes at the moments that the file CHAOS_TRIPWIRES lists, once each.
import { readFileSync, writeFileSync } from 'node:fs';
import process from 'node:process';
import { setTimeout } from 'node:timers';

const file = process.env.CHAOS_TRIPWIRES;

function trip(activity, moment) {
  const wires = JSON.parse(readFileSync(file, 'utf8'));
  const wire = wires.find((each) => !each.tripped && each.activity === activity && each.moment === moment);
  if (!wire) return;
  wire.tripped = true;
  writeFileSync(file, JSON.stringify(wires));
  process.kill(process.pid, wire.signal);
}

const interceptor = ({ info: { activityType } }) => ({
  inbound: {
    async execute(input, next) {
      trip(activityType, 'before');
      const wire = JSON.parse(readFileSync(file, 'utf8')).find(
        (each) => !each.tripped && each.activity === activityType && each.moment === 'during',
      );
      if (wire) setTimeout(() => trip(activityType, 'during'), wire.delayMs);
      const result = await next(input);
      // An activity that outran the delay is struck at its end.
      trip(activityType, 'during');
      trip(activityType, 'after');
      return result;
    },
  },
});

if (process.argv[1]?.endsWith('local-worker.js') || process.argv[2] === 'worker') {
  const { Worker } = await import('@temporalio/worker');
  const create = Worker.create.bind(Worker);
  Worker.create = (options) => create({ ...options, interceptors: { activity: [interceptor] } });
}
