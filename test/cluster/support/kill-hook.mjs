// Loaded into the worker through NODE_OPTIONS. The worker dies the first time that it commits each policy that the protocol
// has, and once within each kind of transaction. The folder TEST_KILLS has a file for each death so far.
import { writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import process from 'node:process';

const MOMENTS = {
  'after a copy': /^INSERT INTO public\.[^]*UNION ALL/,
  'after a delete': /^DELETE FROM ONLY public\./,
  'within a declaration': /^SELECT ggflow_transit\.set_policies\(.*true\)$/,
  'while a guard is posted': /pg_locks WHERE pid = \d+ AND locktype = 'advisory'/,
  'after a copy to a new segment': /^SELECT sess_id AS id FROM pg_stat_activity/,
  'after a vacuum': /^VACUUM/,
};
const LASTING = /set_policies\('.*?', '(.*?)', '.*?', '(.*?)', true\)$/;

function dieOnce(names) {
  const isFirst = (name) => {
    try {
      writeFileSync(join(process.env.TEST_KILLS, name), '', { flag: 'wx' });
      return true;
    } catch {
      return false;
    }
  };
  if (names.filter(isFirst).length > 0) process.kill(process.pid, 'SIGKILL');
}

function policiesIn(sql) {
  const [widths, classes] = (LASTING.exec(sql)?.slice(1) ?? []).map((list) => JSON.parse(`[${list.slice(1, -1)}]`));
  return widths?.map((width, at) => `classes ${classes[at]} on ${width}`);
}

if (process.argv[1]?.endsWith('local-worker.js')) {
  const { prototype } = createRequire(process.argv[1])('pg').Client;
  const { query } = prototype;
  prototype.query = function (sql, ...rest) {
    const answer = query.call(this, sql, ...rest);
    if (typeof sql !== 'string' || this.database === 'postgres') return answer;
    return answer.then((result) => {
      dieOnce(Object.keys(MOMENTS).filter((name) => MOMENTS[name].test(sql)));
      if (sql === 'COMMIT') dieOnce(this.policies ?? []);
      this.policies = /^(COMMIT|ROLLBACK)$/.test(sql) ? undefined : (policiesIn(sql) ?? this.policies);
      return result;
    });
  };
}
