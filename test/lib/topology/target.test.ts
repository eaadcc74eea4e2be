import { expect, test } from '@jest/globals';
import { checkTarget, targetHostsOf } from '../../../lib/topology/model/target.js';
import { cluster, edited } from './clusters.js';

test.each([
  [{ targetHosts: ['a'], addHosts: ['b'] }, '--target-hosts cannot be used with --add-hosts'],
  [{ targetHosts: ['a'], removeHosts: ['b'] }, '--target-hosts cannot be used with --remove-hosts'],
  [{ skipRebalance: true, mirrorMode: 'spread' }, 'cannot be used with --mirror-mode'],
  [{ skipRebalance: true, inplaceSwapRoles: true }, 'cannot be used with --inplace-swap-roles'],
  [{ expand: true, targetSegmentCount: 8 }, 'cannot be used with --target-segment-count'],
  [{ expand: true }, 'none is named'],
  [{ targetSegmentCount: 0 }, 'from 1 to 4096'],
  [{ targetSegmentCount: 4097 }, 'from 1 to 4096'],
  [{ addHosts: ['-v'] }, 'not a host name'],
  [{ addHosts: ['a b'] }, 'not a host name'],
  [{ addHosts: ['10.0.0.256'] }, 'not a host name'],
  [{ addHosts: ['a', 'A'] }, 'twice'],
  [{ addHosts: ['a'], removeHosts: ['a'] }, 'in both'],
  [{ targetHosts: [] }, 'names no host'],
  [{ targetDatadirs: ['data', '/m'] }, 'not an absolute path'],
  [{ targetDatadirs: ['/p', '/m|x'] }, 'contains "|"'],
  [{ targetDatadirs: ['/p', '/m\n'] }, 'control character'],
  [{ targetDatadirs: ['/p/../etc', '/m'] }, 'contains ".."'],
  [{ targetDatadirs: ['/p/{dbid}', '/m'] }, 'unknown placeholder'],
])('%j is refused', (target, message) => {
  expect(() => checkTarget(target)).toThrow(message);
});

test('names, IP addresses and flags that are off are accepted', () => {
  const addHosts = ['sdw-1.example.org', '10.0.0.1', 'fd00::1'];
  expect(() => checkTarget({ addHosts, skipRebalance: false, mirrorMode: 'spread' })).not.toThrow();
});

test('hosts are added and removed, in natural order and without the coordinator', () => {
  expect(targetHostsOf(cluster('ab bc'), { addHosts: ['h10', 'h9'], removeHosts: ['b'] })).toEqual([
    'a',
    'c',
    'h9',
    'h10',
  ]);
});

test('a known host named by its address or in capitals is not taken for a new one', () => {
  const topology = edited(cluster('ab ba'), 2, { address: 'a-1' });
  expect(targetHostsOf(topology, { targetHosts: ['a-1', 'a', 'B'] })).toEqual(['a', 'b']);
});

test.each([
  [{ addHosts: ['a'] }, 'already has segments on a'],
  [{ removeHosts: ['z'] }, 'no segment is on z'],
  [{ removeHosts: ['a', 'b'] }, 'leaves no host'],
])('%j is refused on a cluster of a and b', (target, message) => {
  expect(() => targetHostsOf(cluster('ab ba'), target)).toThrow(message);
});
