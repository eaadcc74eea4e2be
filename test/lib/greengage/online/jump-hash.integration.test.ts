import { afterAll, beforeAll, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { segmentOf, segmentOfBody } from '../../../../lib/greengage/online/jump-hash.js';
import { queryValue, withSession } from '../../../../lib/postgres/session.js';
import { startPostgres } from '../../../support/iceberg/services.js';

const EDGES = [0, 1, 2 ** 31 - 1, 2 ** 31, 2 ** 32 - 1];
const HASHES = [
  ...EDGES,
  ...fc.sample(fc.noBias(fc.integer({ min: 0, max: 2 ** 32 - 1 })), { seed: 1, numRuns: 5000 }),
];
let postgres;

beforeAll(async () => {
  postgres = await startPostgres();
});
afterAll(() => postgres.stop());

test.each([1, 2, 6, 8, 9, 100, 4096])('the SQL function finds the same of %i segments as the algorithm', (segments) =>
  withSession(postgres.connect(), async (session) => {
    await session.execute(
      `CREATE FUNCTION pg_temp.segment_of(int8) RETURNS int4 LANGUAGE plpgsql AS $$${segmentOfBody(segments)}$$`,
    );
    const found = await queryValue(session, 'SELECT ARRAY(SELECT pg_temp.segment_of(unnest($1::int8[])))', [HASHES]);
    expect(found).toEqual(HASHES.map((hash) => segmentOf(hash, segments)));
  }),
);
