// Kept apart from the schemas of the inputs, so that a command's help need not load them.

export const REQUEST_DEFAULTS = { parallel: 16, retries: 20, workerTimeout: 30 };

/** For Temporal's lists of workflows. */
export const IS_ICEBERG_JOB =
  'WorkflowType IN ("icebergInsert", "icebergMerge", "icebergLoad", "icebergDelete", "icebergMaintain", "icebergSync", "icebergOffload", "icebergRecall")';

export const DEFAULT_READERS = 8;

export const RECALLED_AT_ONCE = 4;

/** Two such waits are over before the server looks for a deadlock, so it never ends another session on our account. */
export const LOCK_WAIT_SECONDS = 0.4;

export const SYNC_DEFAULTS = { keepTags: 10, copyAtOnce: 1000 };
