// Runs the shell examples of the README and the manual on a sandbox. A new example runs unless it is excused here.
import { readFileSync, readdirSync } from 'node:fs';
import { mkdir, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { execa } from 'execa';
import { CLUSTER_GUIDES, SANDBOX_GUIDES, pathWithCommands } from '../../support/guides.js';
import { openLake } from '../../support/lake/lake.js';
import { DATADIRS, dump, eventually, grouped } from '../../support/rig.js';

const ROOT = new URL('../../../', import.meta.url);
const pages = [
  'README.md',
  ...readdirSync(new URL('docs/', ROOT), { recursive: true }).flatMap((name) =>
    name.endsWith('.md') ? `docs/${name}` : [],
  ),
];
const textOf = (page) => readFileSync(new URL(page, ROOT), 'utf8');

/** By a line that the example has. */
const EXCUSED = [
  [/^make /m, 'CI runs these itself'],
  [/^npm /m, 'make test-install does this'],
  [/^(sudo|docker|tctl) /m, 'the sandbox does not have that program'],
  [/^ggflow iceberg (attach|recall) |iceberg offload |icebergPublish/m, 'it needs a real cluster'],
  [/thrift:\/\//, 'it needs a Hive Metastore'],
];
const examplesOf = (page) =>
  Array.from(textOf(page).matchAll(/^```sh\n(.*?)^```/gms), ([, script]) => script).filter(
    (script) => !EXCUSED.some(([pattern]) => pattern.test(script)),
  );

const EVENTS = `
  CREATE TABLE events (event_id int, event_ts timestamptz, event_details text, subsystem_id int) PARTITION BY HASH (event_id);
  INSERT INTO events SELECT i, timestamptz '2025-12-01 00:00Z' + i * interval '1 day', 'event', i % 4 FROM generate_series(1, 90) i;
  CREATE TABLE orders (order_id int NOT NULL, total int) PARTITION BY HASH (order_id);
  CREATE TABLE order_changes AS SELECT * FROM (VALUES (1, 10, 'I'), (2, 20, 'D')) changes (order_id, total, op)`;

let lake, environment;

beforeAll(async () => {
  lake = await openLake(grouped(2));
  await lake.sql(EVENTS);
  environment = { ...lake.env, PATH: await pathWithCommands(lake.folder), TEMPORAL_ADDRESS: await lake.address() };
});
afterAll(() => lake.close());

/** Every command must succeed, or wait for a person. `changes` replace what an example cannot know. */
async function runPage(page, changes = []) {
  const printed = [];
  for (const example of examplesOf(page)) {
    const script = changes.reduce(
      (text, [from, to]) => text.replace(from, to),
      example.replaceAll('"dwh"', '"postgres"'),
    );
    const guarded = `trap 'code=$?; [[ $code == 3 ]] || exit $code' ERR\n${script}`;
    const options = { cwd: lake.folder, env: environment, stdin: 'ignore', reject: false, all: true };
    const { exitCode, all } = await execa('bash', ['-c', guarded], options);
    expect([0, 3].includes(exitCode) ? page : `${script}\n${all}`).toBe(page);
    printed.push(all);
  }
  return printed.join('\n');
}

const rowsOf = async (table) =>
  (await lake.succeed('iceberg', 'scan', table, '--format', 'jsonl')).split('\n').filter(Boolean).length;

const asOfNow = () => [/--as-of ('.*?'|\S+)/g, `--as-of ${new Date().toISOString()}`];

// In this order: each leaves what the next one needs.
const CHECKS = {
  async 'docs/iceberg-writing.md'(run) {
    await run();
    expect(await rowsOf('ggdb.events')).toBe(90);
  },
  async 'docs/iceberg-types.md'(run) {
    await lake.sql('CREATE TABLE labelled_orders (ratio numeric, labels jsonb)');
    await run([['--like orders', '--like labelled_orders']]);
    const { metadata } = await lake.catalog.loadTable({ namespace: ['ggdb'], name: 'orders' });
    expect(metadata.schemas[0].fields.map(({ type }) => type.type ?? type)).toEqual(['decimal(9, 6)', 'map']);
  },
  async 'docs/iceberg-merging.md'(run) {
    await run();
    expect(await rowsOf('sales.orders')).toBe(1);
  },
  async 'docs/iceberg-reading.md'(run) {
    const { metadata } = await lake.catalog.loadTable({ namespace: ['ggdb'], name: 'events' });
    await mkdir(join(lake.folder, 'backup'));
    await execa('cp', ['-r', metadata.location.replace('file://', ''), join(lake.folder, 'backup/events')]);
    expect(await run([asOfNow()])).toContain('(3 rows)');
  },
  async 'docs/iceberg-loading.md'(run) {
    await run();
    await lake.succeed('schedule', 'delete', 'load-sales.orders');
    expect(await lake.value('SELECT sum(total)::int FROM orders_copy')).toBe(45);
    expect(await lake.value('SELECT count(*)::int FROM january')).toBe(61);
    expect(await lake.value('SELECT count(*)::int FROM all_events')).toBe(90);
  },
  async 'docs/iceberg-tables.md'(run) {
    const events = () => lake.catalog.loadTable({ namespace: ['ggdb'], name: 'events' });
    const [first] = (await events()).metadata.snapshots;
    await run([asOfNow(), [/--snapshot-id \d+/g, `--snapshot-id ${first['snapshot-id']}`]]);
    const { refs, schemas } = (await events()).metadata;
    expect([refs.main['snapshot-id'], schemas.at(-1).fields.at(-1).name]).toEqual([first['snapshot-id'], 'source']);
  },
  async 'docs/iceberg-maintenance.md'(run) {
    // As the page says, a tag from before an erasure would keep its snapshot.
    await lake.succeed('iceberg', 'ref', 'ggdb.events', 'drop', 'year-end');
    await run();
    await lake.succeed('schedule', 'delete', 'maintain-ggdb');
    const { metadata } = await lake.catalog.loadTable({ namespace: ['ggdb'], name: 'events' });
    expect([await rowsOf('ggdb.events'), metadata.snapshots.length]).toEqual([89, 1]);
  },
  async 'docs/iceberg-mirroring.md'(run) {
    await lake.sql(`CREATE SCHEMA shop; CREATE TABLE shop.clicks AS SELECT generate_series(1, 5) AS click_id`);
    await run();
    expect(await rowsOf('shop.clicks')).toBe(5);
  },
  async 'docs/planning.md'(run) {
    await writeFile(join(lake.folder, 'segments.csv'), dump(grouped(2)));
    await run();
    expect(readFileSync(join(lake.folder, 'plan.svg'), 'utf8')).toContain('sdw3');
  },
  async 'docs/runbook.md'(run) {
    await lake.succeed('rebalance', '--add-hosts', 'sdw4', ...DATADIRS, '--save-plan', 'plan.json');
    await run([[/^ggflow schedule create.*/m, '$& --name nightly']]);
    expect(await lake.succeed('schedule', 'list')).toMatch(/^nightly: "0 1 \* \* \*" Europe\/Berlin/);
    await lake.succeed('schedule', 'delete', 'nightly');
  },
  async 'docs/temporal.md'(run) {
    let printed;
    const running = run().then((text) => (printed = text));
    running.catch(() => (printed = ''));
    await eventually('the run has ended', async () => (await lake.signal('approveSwaps'), printed !== undefined));
    expect(await running).toMatch(/"outcome":\s*"done"/);
  },
};

test.each(Object.keys(CHECKS))('the examples of %s run', (page) => CHECKS[page]((...args) => runPage(page, ...args)));

test('no page with an example is left out', () => {
  expect(pages.filter((page) => examplesOf(page).length > 0).sort()).toEqual(Object.keys(CHECKS).sort());
});

test('no guide is left out', () => {
  const guides = [...SANDBOX_GUIDES, ...CLUSTER_GUIDES].map((name) => `docs/guides/${name}.md`);
  expect(pages.filter((page) => page.startsWith('docs/guides/')).sort()).toEqual(guides.sort());
});

test('no workflow is left out of the table of their types', () => {
  const exported = textOf('workflows/index.ts').match(/(?<=[{,] )\w+/g);
  expect(exported.filter((type) => !textOf('docs/temporal.md').includes(`\n| \`${type}\` `))).toEqual([]);
  expect(exported).toContain('icebergRecall');
});

test('every link between pages leads to a page and a heading', () => {
  const slugOf = (heading) =>
    heading
      .toLowerCase()
      .replace(/[^\w\s-]/g, '')
      .replaceAll(' ', '-');
  for (const page of pages) {
    for (const [, file, anchor] of textOf(page).matchAll(/\]\((?!https?:)([^)#]*)(?:#([^)]+))?\)/g)) {
      const text = textOf(file ? join(dirname(page), file) : page);
      const slugs = Array.from(text.matchAll(/^#+ (.*)/gm), ([, heading]) => slugOf(heading));
      if (anchor) expect([page, slugs]).toEqual([page, expect.arrayContaining([anchor])]);
    }
  }
});
