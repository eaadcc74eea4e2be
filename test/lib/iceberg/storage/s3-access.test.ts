import { expect, test } from '@jest/globals';
import { s3Access } from '../../../../lib/iceberg/storage/s3-access.js';

test.each([
  [{}, 'minio.test/lake/a'],
  [{ 's3.force-virtual-addressing': 'True' }, 'lake.minio.test/a'],
  [{ 's3.path-style-access': 'false' }, 'lake.minio.test/a'],
])('with an endpoint and %j, a file is at %s', async (properties, address) => {
  const access = s3Access({ 's3.endpoint': 'http://minio.test', 's3.anonymous': 'true', ...properties });
  const { client } = await access('s3://lake/a');
  const stopBeforeSending = () => (call) => Promise.reject(new Error(call.request.hostname + call.request.path));
  client.middlewareStack.add(stopBeforeSending, { step: 'build' });
  await expect(client.headObject({ Bucket: 'lake', Key: 'a' })).rejects.toThrow(new Error(address));
});
