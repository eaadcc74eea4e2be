import { groupBy } from '../../base/collections.js';
import { directoryFault, normalDirectory } from '../model/names.js';
import { dataSegments, type Role, type Segment, type Topology } from '../model/topology.js';

export const fillTemplate = (template: string, content: number, host: string): string =>
  template.replaceAll('{content}', String(content)).replaceAll('{hostname}', host);

/** A template as the operator gave it, made to name one directory for each content. */
export const completeTemplate = (template: string): string =>
  normalDirectory(template.includes('{content}') ? template : `${template}/gpseg{content}`);

/** The template that this segment's directory seems to follow. */
function templateOf({ datadir, content, host }: Segment): string {
  const hostName = new RegExp(`(?<![a-z0-9])${host.replace(/\W/g, '\\$&')}(?![a-z0-9])`, 'gi');
  const path = normalDirectory(datadir).replace(hostName, '{hostname}');
  const cut = path.lastIndexOf('/') + 1;
  const numbered = new RegExp(`^(.*?)(?<!\\d)${content}(?!\\d)`).exec(path.slice(cut));
  return `${path.slice(0, cut)}${numbered?.[1] ?? 'gpseg'}{content}`;
}

/**
 * For each role, the segments whose directories are worth imitating. After a role change in place some primaries
 * live among the mirrors, so a template counts only for the role that uses it most.
 */
export function examplesByRole(topology: Topology): Record<Role, { host: string; template: string }[]> {
  const segments = dataSegments(topology)
    .map((segment) => ({ host: segment.host, role: segment.preferredRole, template: templateOf(segment) }))
    .filter(({ template }) => !directoryFault(template));
  const uses = groupBy(segments, ({ role, template }) => role + template);
  const useCount = (role: Role, template: string): number => uses.get(role + template)?.length ?? 0;
  const examplesOf = (role: Role, other: Role): typeof segments => {
    const own = segments.filter((segment) => segment.role === role);
    const typical = own.filter(({ template }) => useCount(role, template) >= useCount(other, template));
    return typical.length > 0 ? typical : own;
  };
  return { p: examplesOf('p', 'm'), m: examplesOf('m', 'p') };
}
