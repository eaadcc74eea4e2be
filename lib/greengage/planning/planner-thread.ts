// The solver blocks its thread for seconds, so it gets one that sends no heartbeats.
import { parentPort, workerData } from 'node:worker_threads';
import { Refusal } from '../../base/errors.js';
import type { Plan } from '../../topology/model/plan.js';
import { planRebalance } from '../../topology/planner.js';

export type PlannerAnswer = { readonly plan: Plan } | { readonly refusal: string };

const answer: PlannerAnswer = await planRebalance(...(workerData as Parameters<typeof planRebalance>)).then(
  (plan) => ({ plan }),
  (error: unknown) => {
    if (error instanceof Refusal) return { refusal: error.message };
    throw error;
  },
);
parentPort?.postMessage(answer);
