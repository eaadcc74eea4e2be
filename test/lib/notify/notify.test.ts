import { once } from 'node:events';
import { mkdtemp, rm, stat, writeFile } from 'node:fs/promises';
import { createServer } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterEach, beforeEach, expect, test } from '@jest/globals';
import { deliver } from '../../../lib/notify/channels.js';
import { textOf } from '../../../lib/notify/notice.js';
import { handOverNotifySettings, readNotifySettings } from '../../../lib/notify/settings.js';

const NOTICE = { id: '1', event: 'parked', headline: 'It is parked.', details: [], commands: ['ggflow decide retry'] };
let folder, environment;

beforeEach(async () => {
  folder = await mkdtemp(join(tmpdir(), 'ggflow-notify-'));
  environment = process.env;
  process.env = { ...environment, GGFLOW_HOME: folder, GGFLOW_CONFIG: '' };
});
afterEach(() => {
  process.env = environment;
  return rm(folder, { recursive: true });
});

const configure = (text) => writeFile(join(folder, 'config.yaml'), text);

test("a table's name cannot leave its code block, ping a channel or flood it", () => {
  const text = textOf({ ...NOTICE, details: ['```\n<!channel> @all', 'x'.repeat(9000)] }, 'mdw:5432');
  expect(text.split('```')).toEqual([
    'From ggflow on mdw:5432: It is parked.\n',
    expect.stringContaining('‹!channel› @all'),
    '\nOn the coordinator, run:\n',
    '\nggflow decide retry\n',
    '',
  ]);
  expect(text.length).toBeLessThan(4000);
});

test('the config file takes a URL or keys, and the environment overrides it, even to turn it off', async () => {
  await configure('notify: http://127.0.0.1/a');
  expect(await readNotifySettings()).toMatchObject({ url: 'http://127.0.0.1/a', blockedAfterMs: 600_000 });
  await configure(
    'notify:\n  url: http://127.0.0.1/a\n  command: cat\n  events: [parked, failed]\n  repeat-every: off',
  );
  process.env.GGFLOW_NOTIFY_URL = '';
  expect(await readNotifySettings()).toMatchObject({
    url: undefined,
    command: 'cat',
    events: ['parked', 'failed'],
    repeatMs: 0,
  });
});

test("a command's settings reach a worker through a file that only the owner can read", async () => {
  process.env.GGFLOW_NOTIFY_URL = 'http://127.0.0.1/secret';
  await handOverNotifySettings(folder);
  delete process.env.GGFLOW_NOTIFY_URL;
  await handOverNotifySettings(folder);
  expect((await readNotifySettings(folder)).url).toBe('http://127.0.0.1/secret');
  expect((await stat(join(folder, 'notify.json'))).mode & 0o077).toBe(0);
});

test.each([
  'notify: hooks/secret',
  'notify:\n  uri: http://127.0.0.1/secret',
  'notify:\n  events: secret',
  'notify:\n  blocked-after: secret',
  'notify: [secret]',
])('a wrong setting is refused without being quoted: %j', async (text) => {
  await configure(text);
  const { name, message } = await readNotifySettings().catch((error) => error);
  expect([name, message]).toEqual(['Refusal', expect.not.stringContaining('secret')]);
});

test('a login in the URL is sent as one, a redirect is a failure, and no error names the URL or the command', async () => {
  const logins = [];
  const server = createServer(({ headers }, response) => {
    logins.push(atob(headers.authorization.slice('Basic '.length)));
    response.writeHead(302, { Location: '/elsewhere' }).end();
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  const url = `http://dba:p%40ss@127.0.0.1:${server.address().port}/secret`;
  await expect(deliver('url', url, NOTICE, 'mdw')).rejects.toThrow(/^The notification URL answered with status 302\.$/);
  server.closeAllConnections();
  await once(server.close(), 'close');
  await expect(deliver('url', url, NOTICE, 'mdw')).rejects.toThrow(
    /^The notification URL could not be reached: \w+\.$/,
  );
  await expect(deliver('command', 'echo secret >&2; exit 7', NOTICE, 'mdw')).rejects.toThrow(
    /^The notification command ended with exit code 7\.$/,
  );
  expect(logins).toEqual(['dba:p@ss']);
});
