import { z } from 'zod';
import { flag, whole } from '../../base/input-fields.js';
import { SETTING_DEFAULTS } from './defaults.js';

/** How a run goes about its plan. A later command may change any of these. */
export const settingsSchema = z.object({
  moveMethod: z.enum(['gprecoverseg', 'staged']).optional(),
  /** MB a second for each staged copy. */
  maxRate: z.number().min(0.033).max(1073).optional(),
  parallel: whole(1, 96),
  batchSize: whole(1, 128),
  copiesPerHost: whole(1, 128),
  /** GB. */
  replayLag: z.number().min(0).optional(),
  /** Seconds. */
  lockTimeout: z.number().min(0.001).max(3600).optional(),
  /** Seconds of silence after which a worker counts as lost. */
  workerTimeout: whole(3, 3600),
  retries: whole(0, 100),
  analyze: flag,
  hbaHostnames: flag,
  skipResourceEstimation: flag,
  allowUnloggedLoss: flag,
  allowUntestedShrink: flag,
  approveSwapRoles: flag,
  nonInteractiveMode: flag,
  logDir: z.string().startsWith('/').max(4096).optional(),
  verbose: flag,
});

export type GivenSettings = z.infer<typeof settingsSchema>;

export type Settings = GivenSettings & typeof SETTING_DEFAULTS;

export const withDefaults = (given: GivenSettings): Settings => ({ ...SETTING_DEFAULTS, ...given });
