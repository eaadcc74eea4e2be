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
export function testIf(applies, otherwise) {
  if (applies) return test;
  const explained = (name) => `${name} (skipped: ${otherwise})`;
  const skip = (name, body) => test.skip(explained(name), body);
  skip.each = (cases) => (name, body) => test.skip.each(cases)(explained(name), body);
  return skip;
}
