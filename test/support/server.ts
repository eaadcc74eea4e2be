// What the real cluster under test is, for the tests that cannot apply to every server.
import { test } from '@jest/globals';
import { connectReader } from '../../lib/greengage/cluster/cluster.js';
import { dialectOf } from '../../lib/greengage/cluster/dialect.js';
import { queryValue, withSession } from '../../lib/postgres/session.js';

export const IS_REAL = Boolean(process.env.GGFLOW_TEST_CLUSTER);

async function describeServer(session) {
  const version = await queryValue<string>(session, 'SELECT version()');
  const dialect = dialectOf(version);
  return {
    dialect,
    isVersion6: dialect.family === 'greengage6',
    isGreengage: version.includes('Greengage'),
    usesOrca: (await queryValue(session, 'SHOW optimizer')) === 'on',
  };
}

/** Empty on the sandbox. */
export const SERVER = IS_REAL ? await withSession(connectReader(), describeServer) : {};

/** `test`, or if `applies` is false a skipped test whose name gives the reason. */
export const testIf = (applies, otherwise) =>
  applies ? test : (name, body) => test.skip(`${name} (skipped: ${otherwise})`, body);
