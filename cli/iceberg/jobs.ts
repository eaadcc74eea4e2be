// The commands that are workflows. Each turns its arguments into a request, which is run now or put on a schedule.
import type { AnyRequest } from './request-run.js';

type RequestOf = (table: string, flags: object) => Promise<AnyRequest>;

const JOBS = {
  insert: async (table, flags) => (await import('./insert.js')).insertRequest('insert', table, flags),
  merge: async (table, flags) => (await import('./insert.js')).insertRequest('merge', table, flags),
  load: async (table, flags) => (await import('./load.js')).loadRequest(table, flags),
  delete: async (table, flags) => (await import('./delete.js')).deleteRequest(table, flags),
  maintain: async (table, flags) => (await import('./maintain.js')).maintainRequest(table, flags),
  sync: async (namespace, flags) => (await import('./sync.js')).syncRequest(namespace, flags),
  offload: async (table, flags) => (await import('./offload.js')).offloadRequest(table, flags),
  recall: async (table, flags) => (await import('./offload.js')).recallRequest(table, flags),
} satisfies Record<string, RequestOf>;

export type JobName = keyof typeof JOBS;

export const JOB_NAMES = Object.keys(JOBS) as JobName[];

export const requestOf = (job: JobName): RequestOf => JOBS[job];

export const runJob =
  (job: JobName) =>
  async (table: string, flags: object): Promise<void> => {
    const request = await requestOf(job)(table, flags);
    await (await import('./request-run.js')).runRequest(request);
  };
