import prettyBytes from 'pretty-bytes';
import { Refusal } from '../../base/errors.js';
import type { Survey } from '../model/plan.js';
import { withMargin } from '../model/sizes.js';

/** Free space on each host as a plan goes on. A host that was not surveyed has room for anything. */
export class Disks {
  private readonly free: Map<string, number>;

  constructor(survey: Survey) {
    this.free = new Map(survey.freeBytesByHost);
  }

  freeOn(host: string): number {
    return this.free.get(host) ?? Infinity;
  }

  roomiestFirst(hosts: readonly string[]): string[] {
    // Two hosts that were not surveyed differ by NaN, which a sort takes for 0.
    return hosts.toSorted((a, b) => this.freeOn(b) - this.freeOn(a));
  }

  fits(host: string, bytes: number): boolean {
    return withMargin(bytes) <= this.freeOn(host);
  }

  /** Sets space aside if the host has it. */
  take(host: string, bytes = 0): boolean {
    if (!this.fits(host, bytes)) return false;
    this.free.set(host, this.freeOn(host) - withMargin(bytes));
    return true;
  }

  release(host: string, bytes = 0): void {
    this.free.set(host, this.freeOn(host) + bytes);
  }

  shortage(host: string, bytes: number, purpose: string): Refusal {
    return new Refusal(
      `${host} needs ${prettyBytes(withMargin(bytes))} of disk space for ${purpose}, and would have ` +
        `${prettyBytes(this.freeOn(host))} free. Free some space, add a host, or use --skip-resource-estimation.`,
    );
  }
}
