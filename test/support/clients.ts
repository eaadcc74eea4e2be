// Applications that keep using the cluster while it is rebalanced.
import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from '@jest/globals';

/** Calls `work` with a count and a session until stopped. An error costs the session, as it might an application. */
function repeat(rig, pauseMs, work) {
  let running = true;
  const loop = (async () => {
    let session;
    for (let count = 1; running; count++, await sleep(pauseMs)) {
      try {
        session ??= await rig.connect({ application_name: 'shop' });
        await work(count, session);
      } catch {
        await session?.close();
        session = undefined;
      }
    }
    await session?.close();
  })();
  return () => ((running = false), loop);
}

/** `verify` proves that each acknowledged row is there exactly once, unchanged, and can be found by its key. */
export async function startWriter(rig, table = 'writes') {
  await rig.createTable(table, 0);
  const acknowledged = [];
  let longestMs = 0;
  const stop = repeat(rig, 100, async (id, session) => {
    const started = Date.now();
    await session.execute(`INSERT INTO ${table} VALUES (${id}, 'row ${id}')`);
    acknowledged.push(id);
    longestMs = Math.max(longestMs, Date.now() - started);
  });
  return {
    stop,
    async verify() {
      await stop();
      const rows = await rig.sql(`SELECT id::int, note FROM ${table}`);
      const ids = new Set(rows.map(({ id }) => id));
      expect(acknowledged.length).toBeGreaterThan(0);
      expect(acknowledged.filter((id) => !ids.has(id))).toEqual([]);
      expect(ids.size).toBe(rows.length);
      expect(rows.filter(({ id, note }) => note !== `row ${id}`)).toEqual([]);
      for (const id of acknowledged.filter((_, index) => index % Math.ceil(acknowledged.length / 12) === 0)) {
        expect(await rig.sql(`SELECT note FROM ${table} WHERE id = ${id}`)).toEqual([{ note: `row ${id}` }]);
      }
      await rig.sql(`DROP TABLE ${table}`);
      return { rows: acknowledged.length, longestMs };
    },
  };
}

/** Creates, fills, renames and drops tables. `verify` proves that each one which was filled and kept has its rows. */
export async function startChurn(rig) {
  await rig.sql('DROP SCHEMA IF EXISTS churn CASCADE; CREATE SCHEMA churn');
  const kept = [];
  const stop = repeat(rig, 1500, async (count, session) => {
    await session.execute(rig.tableSql(`churn.new_${count}`));
    await session.execute(`INSERT INTO churn.new_${count} SELECT id, 'row' FROM generate_series(1, 60) id`);
    await session.execute(`ALTER TABLE churn.new_${count} RENAME TO kept_${count}`);
    kept.push(`churn.kept_${count}`);
    if (kept.length > 6) await session.execute(`DROP TABLE ${kept.splice(count % 5, 1)}`);
  });
  return {
    stop,
    async verify() {
      await stop();
      expect(kept.length).toBeGreaterThan(0);
      for (const table of kept)
        expect({ table, rows: await rig.value(`SELECT count(*)::int FROM ${table}`) }).toEqual({ table, rows: 60 });
      await rig.sql('DROP SCHEMA churn CASCADE');
    },
  };
}
