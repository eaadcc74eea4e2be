// Where notices go. The URL and the command are secrets, so no message quotes a value.
import { readFile, rename, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { readConfigFile } from '../base/config-file.js';
import { Refusal } from '../base/errors.js';
import { delaySeconds } from '../base/time.js';
import { EVENTS, type NoticeEvent } from './notice.js';

export interface NotifySettings {
  readonly url?: string;
  readonly command?: string;
  readonly events: readonly NoticeEvent[];
  readonly blockedAfterMs: number;
  /** 0 for no reminders. */
  readonly repeatMs: number;
}

export const NOTIFY_DEFAULTS = { events: EVENTS, blockedAfterMs: 600_000, repeatMs: 1_800_000 };

const KEYS = ['url', 'command', 'events', 'blocked-after', 'repeat-every'] as const;
type Key = (typeof KEYS)[number];
type Environment = Readonly<Record<string, string | undefined>>;

const variableOf = (key: Key): string => `GGFLOW_NOTIFY_${key.toUpperCase().replace('-', '_')}`;
const VARIABLES = KEYS.map(variableOf);
const handOverFile = (folder: string): string => join(folder, 'notify.json');

async function readConfigured(): Promise<{ file: string; values: Environment }> {
  const { file, content } = await readConfigFile();
  const { notify } = content as { notify?: string | Record<string, unknown> };
  const entries = Object.entries(typeof notify === 'string' ? { url: notify } : (notify ?? {}));
  const values = entries.map(([key, value]): [string, string] => {
    const text = key === 'events' && Array.isArray(value) ? value.join() : value;
    if (!KEYS.includes(key as Key) || typeof text !== 'string')
      throw new Refusal(
        `${file} is wrong under "notify:". It takes a URL, or these keys with a value each: ${KEYS.join(', ')}.`,
      );
    return [key, text];
  });
  return { file, values: Object.fromEntries(values) };
}

const readHandedOver = (folder: string): Promise<Environment> =>
  readFile(handOverFile(folder), 'utf8').then(
    (text) => JSON.parse(text) as Environment,
    () => ({}),
  );

/** From this process's environment, or else from what a command has handed over in `folder`, or else from the config file. */
export async function readNotifySettings(folder?: string): Promise<NotifySettings> {
  const variables = { ...(folder && (await readHandedOver(folder))), ...process.env };
  const { file, values } = await readConfigured();
  function read<Value>(key: Key, parse: (text: string) => Value | undefined, advice: string): Value | undefined {
    const text = (variables[variableOf(key)] ?? values[key] ?? '').trim();
    if (!text) return undefined;
    const value = parse(text);
    if (value !== undefined) return value;
    const name = variableOf(key) in variables ? variableOf(key) : `notify.${key} in ${file}`;
    throw new Refusal(`${name} is not valid. Give ${advice}.`);
  }
  const asUrl = (text: string) => (/^https?:\/\//i.test(text) && URL.canParse(text) ? text : undefined);
  const asMs = (text: string) => (delaySeconds(text) ?? 0) * 1000 || undefined;
  const asRepeat = (text: string) => (text === 'off' ? 0 : asMs(text));
  function asEvents(text: string): NoticeEvent[] | undefined {
    const names = text.split(/[\s,]+/).filter(Boolean) as NoticeEvent[];
    return names.every((name) => EVENTS.includes(name)) ? names : undefined;
  }
  return {
    url: read('url', asUrl, 'an http:// or https:// URL'),
    command: read('command', String, 'a shell command'),
    events: read('events', asEvents, `some of ${EVENTS.join(', ')}`) ?? NOTIFY_DEFAULTS.events,
    blockedAfterMs: read('blocked-after', asMs, 'a time such as 10m') ?? NOTIFY_DEFAULTS.blockedAfterMs,
    repeatMs: read('repeat-every', asRepeat, 'a time such as 30m, or off') ?? NOTIFY_DEFAULTS.repeatMs,
  };
}

/** A worker that is running already cannot see a command's environment. This leaves it where only the owner can read it. */
export async function handOverNotifySettings(folder: string): Promise<void> {
  const given = Object.entries(process.env).filter(([name]) => VARIABLES.includes(name));
  if (given.length === 0) return;
  await readNotifySettings();
  const draft = `${handOverFile(folder)}.${process.pid}`;
  await writeFile(draft, JSON.stringify(Object.fromEntries(given)), { mode: 0o600 });
  await rename(draft, handOverFile(folder));
}

export const forgetNotifySettings = (folder: string): Promise<void> => rm(handOverFile(folder), { force: true });

export const withoutNotifySettings = (environment: Environment): Environment =>
  Object.fromEntries(Object.entries(environment).filter(([name]) => !VARIABLES.includes(name)));
