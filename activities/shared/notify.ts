// Only the worker knows where notices go. Workflows learn no more than whether and when to send them.
import { hostname } from 'node:os';
import { Context } from '@temporalio/activity';
import { WorkflowNotFoundError, type Client } from '@temporalio/client';
import { messageOf } from '../../lib/base/errors.js';
import { adminLog } from '../../lib/greengage/cluster/admin-log.js';
import { CHANNELS, deliver, type Channel } from '../../lib/notify/channels.js';
import type { Notice } from '../../lib/notify/notice.js';
import { NOTIFY_DEFAULTS, readNotifySettings, type NotifySettings } from '../../lib/notify/settings.js';
import { supervised } from './supervision.js';

export interface NotifyPolicy extends Pick<NotifySettings, 'events' | 'blockedAfterMs' | 'repeatMs'> {
  readonly channels: readonly Channel[];
}

function policyOf({ events, blockedAfterMs, repeatMs, ...targets }: NotifySettings): NotifyPolicy {
  const channels = CHANNELS.filter((channel) => targets[channel]);
  return { channels, events: channels.length > 0 ? events : [], blockedAfterMs, repeatMs };
}

export const notifyActivities = (client: Client, workDir: string) => ({
  /** While the settings cannot be read, notices are kept and tried again. */
  readNotifyPolicy: (): Promise<NotifyPolicy> =>
    readNotifySettings(workDir).then(policyOf, () => ({ ...NOTIFY_DEFAULTS, channels: CHANNELS })),

  deliverNotice: (channel: Channel, notice: Notice): Promise<void> =>
    supervised(async () => {
      try {
        const target = (await readNotifySettings(workDir))[channel];
        if (target) await deliver(channel, target, notice, `${hostname()}:${process.env.PGPORT ?? 5432}`);
      } catch (error) {
        if (Context.current().info.attempt === 1)
          adminLog(workDir, {})('WARNING', `The notice "${notice.event}" will be tried again. ${messageOf(error)}`);
        throw error;
      }
    }),

  isStillAwaited: ({ id, workflowId }: Notice): Promise<boolean> =>
    supervised(async () => {
      const handle = client.workflow.getHandle(workflowId);
      try {
        if ((await handle.describe()).status.name !== 'RUNNING') return false;
        return (await handle.query<string[]>('awaitedNotices')).includes(id);
      } catch (error) {
        if (error instanceof WorkflowNotFoundError) return false;
        throw error;
      }
    }),
});

export type NotifyActivities = ReturnType<typeof notifyActivities>;
