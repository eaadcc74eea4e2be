import { z } from 'zod';
import { flag, whole } from '../../base/input-fields.js';
import { delaySeconds } from '../../base/time.js';
import { SETTING_DEFAULTS } from './defaults.js';

/** How a run goes about its plan. A later command may change any of these. */
export const settingsSchema = z.object({
  /** Without it, the server's family decides. */
  moveMethod: z.enum(['gprecoverseg', 'staged']).optional(),
  /** MB a second for each staged copy. */
  maxRate: z.number().min(0.033).max(1073).optional(),
  tableMethod: z.enum(['online', 'locked']).optional(),
  /** A file on the coordinator. */
  tableOrder: z.string().startsWith('/').max(4096).optional(),
  /** MB of tables a second, for all lanes together. 0 lifts the limit. */
  maxTableRate: z.number().min(0).max(1e6).optional(),
  endBlockersAfter: z
    .union([z.string(), z.number()])
    .refine((value) => value === 'off' || delaySeconds(String(value)), 'expected h[:m[:s]], a time such as 10m, or off')
    .optional(),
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
  verify: flag,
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

/** The lines of --hosts-info, as a workflow's input or a saved plan has them. */
export const hostsInfoSchema = z.array(
  z.strictObject({
    host: z.string().max(253),
    rack: z.string().min(1).max(100).optional(),
    weight: z.number().optional(),
  }),
);
