import { entryOf, groupBy, minBy } from '../../base/collections.js';
import { Refusal } from '../../base/errors.js';
import { counted, listOf } from '../../base/phrases.js';
import { isPort, isWithin, normalDirectory } from '../model/names.js';
import type { Survey, Target } from '../model/plan.js';
import { givenAddressesOf } from '../model/target.js';
import {
  COORDINATOR_CONTENT,
  MAX_SEGMENTS,
  dataSegments,
  type Location,
  type Role,
  type Topology,
} from '../model/topology.js';
import { completeTemplate, examplesByRole, fillTemplate } from './templates.js';

/** A copy that needs a place on `host`. */
export interface SiteRequest {
  readonly content: number;
  readonly host: string;
  readonly role: Role;
  /** The port it has now. */
  readonly port?: number;
  /** It will move on, and so does not count towards filling the disks evenly. */
  readonly isPassing?: boolean;
}

interface Site {
  readonly ports: Set<number>;
  /** Never shrinks, so that clearing away an old directory cannot touch a new one. */
  readonly directories: string[];
  /** How many segments use each address, and how many will end in each folder. */
  readonly addresses: Map<string, number>;
  readonly folders: Map<string, number>;
}

const FIRST_UNPRIVILEGED_PORT = 1024;

const folderOf = (datadir: string): string => datadir.slice(0, datadir.lastIndexOf('/'));

const adjust = (uses: Map<string, number>, key: string, by: number): unknown =>
  uses.set(key, (uses.get(key) ?? 0) + by);

/** Hands out addresses, ports and directories on each host as a plan goes on. */
export class Sites {
  private readonly sites = new Map<string, Site>();
  private readonly coordinatorPorts: number[];
  private readonly firstPorts: Record<Role, number>;
  private readonly examples: ReturnType<typeof examplesByRole>;
  private readonly templateChoices = new Map<string, string[]>();

  /** The hosts that have been given directories by --target-datadirs. */
  private readonly filled = new Set<string>();

  /** `staying` are the segments that will not move. */
  constructor(
    private readonly topology: Topology,
    private readonly target: Target,
    private readonly survey: Survey,
    staying: Topology,
  ) {
    this.coordinatorPorts = topology.filter(({ content }) => content === COORDINATOR_CONTENT).map(({ port }) => port);
    this.firstPorts = { p: usualFirstPort(topology, 'p'), m: usualFirstPort(topology, 'm') };
    this.examples = examplesByRole(topology);
    for (const { host, address, port, datadir, content } of topology) {
      const site = this.siteOf(host);
      site.ports.add(port);
      site.directories.push(normalDirectory(datadir));
      if (content !== COORDINATOR_CONTENT) adjust(site.addresses, address, 1);
    }
    for (const { host, datadir } of staying) adjust(this.siteOf(host).folders, folderOf(normalDirectory(datadir)), 1);
  }

  /** Places the copies of one stage. Those that can keep their ports choose first. */
  settle(arrivals: readonly SiteRequest[]): Location[] {
    const keptPorts = arrivals.map(({ host, port }) => (port && this.claimPort(host, port) ? port : undefined));
    return arrivals.map((arrival, index) => ({
      host: arrival.host,
      address: this.claimAddress(arrival.host),
      port: keptPorts[index] ?? this.claimNextPort(arrival),
      datadir: this.claimDirectory(arrival),
    }));
  }

  warnings(): string[] {
    const given = (this.target.targetDatadirs?.length ?? 0) / 2;
    const disksOf = (host: string): string[] => [...new Set(this.usualTemplatesFor(host, 'p').map(folderOf))];
    const cramped = [...this.filled].filter((host) => disksOf(host).length > given);
    if (cramped.length === 0) return [];
    return [
      `--target-datadirs names ${counted(given, 'disk')} for ${listOf(cramped)}, where the cluster keeps primaries in ` +
        `${listOf(disksOf(cramped[0]!))}. If those are separate disks, repeat -d for each.`,
    ];
  }

  vacate({ host, address, port }: Location): void {
    this.siteOf(host).ports.delete(port);
    adjust(this.siteOf(host).addresses, address, -1);
  }

  private siteOf(host: string): Site {
    return entryOf(this.sites, host, () => ({
      ports: new Set(this.survey.busyPortsByHost?.get(host)),
      directories: [],
      addresses: new Map(givenAddressesOf(this.topology, this.target, host).map((address) => [address, 0])),
      folders: new Map(),
    }));
  }

  private claimAddress(host: string): string {
    const { addresses } = this.siteOf(host);
    const address = minBy(addresses, ([, uses]) => uses)?.[0] ?? host;
    adjust(addresses, address, 1);
    return address;
  }

  private claimPort(host: string, port: number): boolean {
    const { ports } = this.siteOf(host);
    if (ports.has(port) || this.coordinatorPorts.includes(port)) return false;
    ports.add(port);
    return true;
  }

  private claimNextPort({ host, role }: SiteRequest): number {
    for (const first of [this.firstPorts[role], FIRST_UNPRIVILEGED_PORT]) {
      for (let port = first; isPort(port); port++) if (this.claimPort(host, port)) return port;
    }
    throw new Refusal(`${host} has no free port for a segment. Free one, or leave the host out.`);
  }

  /** Takes the disk with the fewest copies of the role, and of those the one with the fewest of the other role. */
  private claimDirectory({ content, host, role, isPassing }: SiteRequest): string {
    const { directories, folders } = this.siteOf(host);
    const folderFor = (template: string): string => folderOf(fillTemplate(template, content, host));
    const usesOf = (template?: string): number => (template ? (folders.get(folderFor(template)) ?? 0) : 0);
    const partners = this.templatesFor(host, role === 'p' ? 'm' : 'p');
    const [, template] =
      minBy(
        this.templatesFor(host, role).entries(),
        ([disk, own]) => MAX_SEGMENTS * usesOf(own) + usesOf(partners[disk]),
      ) ?? [];
    if (!template) {
      throw new Refusal('No segment has a directory that new ones can be modelled on. Give --target-datadirs.');
    }
    if (!isPassing) adjust(folders, folderFor(template), 1);
    if (this.target.targetDatadirs) this.filled.add(host);

    const wanted = fillTemplate(template, content, host);
    const outer = directories.find((taken) => taken !== wanted && isWithin(wanted, taken));
    if (outer) {
      throw new Refusal(`${wanted} on ${host} lies inside the data directory ${outer}. Give other --target-datadirs.`);
    }
    let datadir = wanted;
    for (let n = 2; directories.some((taken) => isWithin(taken, datadir)); n++) datadir = `${wanted}_${n}`;
    directories.push(datadir);
    return datadir;
  }

  private templatesFor(host: string, role: Role): string[] {
    const given = this.target.targetDatadirs?.filter((_, at) => at % 2 === (role === 'p' ? 0 : 1));
    return given?.map(completeTemplate) ?? this.usualTemplatesFor(host, role);
  }

  /** The host's own templates where it has any, since its disks may differ; else those of the commonest kind of host. */
  private usualTemplatesFor(host: string, role: Role): string[] {
    return entryOf(this.templateChoices, `${role} ${host}`, () => {
      const byHost = new Map<string, string[]>();
      for (const [name, examples] of groupBy(this.examples[role], (example) => example.host)) {
        byHost.set(name, [...new Set(examples.map(({ template }) => template))].sort());
      }
      return byHost.get(host) ?? commonest([...byHost.values()]) ?? [];
    });
  }
}

const commonest = <T>(values: readonly T[]): T | undefined =>
  minBy(groupBy(values, String).values(), (group) => -group.length)?.[0];

/** Where most hosts start the ports of this role. */
function usualFirstPort(topology: Topology, role: Role): number {
  const segments = dataSegments(topology).filter(({ preferredRole }) => preferredRole === role);
  const byHost = [...groupBy(segments, ({ host }) => host).values()];
  const firsts = byHost.map((group) => Math.min(...group.map(({ port }) => port))).sort((a, b) => a - b);
  return commonest(firsts) ?? FIRST_UNPRIVILEGED_PORT;
}
