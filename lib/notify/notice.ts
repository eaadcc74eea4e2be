// What people are told of a workflow, and how that reads in a chat.

export const EVENTS = ['awaitingApproval', 'parked', 'blocked', 'paused', 'finished', 'failed'] as const;

export type NoticeEvent = (typeof EVENTS)[number];

export interface Notice {
  /** The same each time that it is delivered. */
  readonly id: string;
  readonly event: NoticeEvent;
  readonly at: string;
  readonly workflowType: string;
  readonly workflowId: string;
  readonly planId?: string;
  readonly outcome?: string;
  /** One sentence of our own. It quotes nobody. */
  readonly headline: string;
  /** These may quote names and logs. */
  readonly details: readonly string[];
  /** What a person can run in answer. */
  readonly commands: readonly string[];
  /** Counts from 1, while a person is awaited. */
  readonly reminder?: number;
}

/** Slack and Mattermost both show 4,000 characters whole. */
const LONGEST_DETAILS = 2500;

/** Chats read nothing in a code block as markup, except that Slack reads what is between angle brackets. */
function codeBlock(lines: readonly string[]): string[] {
  const whole = lines.join('\n').replace(/[^\P{Cc}\n]/gu, ' ');
  const characters = [...whole.replaceAll('`', "'").replaceAll('<', '‹').replaceAll('>', '›')];
  if (characters.length === 0) return [];
  return [
    '```',
    characters.slice(0, LONGEST_DETAILS).join('') + (characters.length > LONGEST_DETAILS ? '…' : ''),
    '```',
  ];
}

export function textOf({ headline, details, commands, reminder }: Notice, cluster: string): string {
  return [
    `${reminder ? `Reminder ${reminder} from` : 'From'} ggflow on ${cluster}: ${headline}`,
    ...codeBlock(details),
    ...(commands.length > 0 ? ['On the coordinator, run:', ...codeBlock(commands)] : []),
  ].join('\n');
}
