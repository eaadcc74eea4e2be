import { expect, test } from '@jest/globals';
import { newFileLocation } from '../../../../lib/iceberg/write/locations.js';

const UNPARTITIONED = { fields: [] };
const SPEC = { fields: [{ name: 'kind', transform: 'identity', type: 'string', sourceType: 'string' }] };
const ON = { 'write.object-storage.enabled': 'true' };
const locate = (properties, spec, name) =>
  newFileLocation({ location: 's3://lake/db/t', properties }, spec, ['x'], name);

// The hash of "a" is the one that Iceberg's Java library gives.
test.each([
  [{}, SPEC, 's3://lake/db/t/data/kind=x/a'],
  [ON, UNPARTITIONED, 's3://lake/db/t/data/0101/0110/1001/10110010/a'],
  [{ ...ON, 'write.data.path': 's3://other/' }, UNPARTITIONED, 's3://other/0101/0110/1001/10110010/db/t/a'],
  [{ ...ON, 'write.object-storage.partitioned-paths': 'false' }, SPEC, 's3://lake/db/t/data/0101/0110/1001/10110010-a'],
  [ON, SPEC, expect.stringMatching(/^s3:\/\/lake\/db\/t\/data(\/[01]{4}){3}\/[01]{8}\/kind=x\/a$/)],
])('with %j a file goes where Java would put it', (properties, spec, location) => {
  expect(locate(properties, spec, 'a')).toEqual(location);
});
