// Kept apart from the schema of the settings, so that a command's help need not load it.

export const SETTING_DEFAULTS = {
  tableMethod: 'online' as 'online' | 'locked',
  parallel: 16,
  batchSize: 16,
  copiesPerHost: 4,
  lockTimeout: 2,
  workerTimeout: 20,
  retries: 4,
  analyze: false,
  hbaHostnames: false,
  allowUnloggedLoss: false,
  allowUntestedShrink: false,
};

export const CHOICES = ['retry', 'skip', 'rollback', 'cancel'] as const;

export type Choice = (typeof CHOICES)[number];

/** A decision that is about sessions, and needs no parked step. */
export const END_BLOCKERS = 'end-blockers';
