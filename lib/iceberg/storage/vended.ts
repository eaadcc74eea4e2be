// The storage credentials that a catalog hands out with a table.
//
// Each grant is for the files under a prefix, and most last an hour, while a loaded table may be used for days. So a
// store asks for the grant before every request. They are fetched again when the first of them is near its end, or when
// the storage turns one down, since not every catalog says when they end. Nothing runs in between.
import { Refusal, messageOf } from '../../base/errors.js';
import { singleFlight } from '../../base/single-flight.js';
import type { Properties } from '../format/metadata.js';

export interface Grant {
  readonly prefix: string;
  readonly properties: Properties;
}

export interface Vendor {
  /** Completes "vended by ...". */
  readonly label: string;
  /** Undefined for a location that the catalog has nothing for. */
  grantFor(location: string): Promise<Grant | undefined>;
  /** Fetches new grants, unless that has been done since this one was handed out. */
  replace(refused: Grant): Promise<void>;
}

const MARGIN_MS = 300_000;
/** For a catalog that keeps handing out what is about to expire, and for a clock that is ahead. */
const LEAST_PAUSE_MS = 1000;

const asS3 = (location: string): string => location.replace(/^s3[an]:/i, 's3:');

export const longestCovering = (grants: readonly Grant[], location: string): Grant | undefined =>
  grants
    .filter(({ prefix }) => asS3(location).startsWith(asS3(prefix)))
    .sort((left, right) => asS3(right.prefix).length - asS3(left.prefix).length)[0];

const expiryOf = ({ properties }: Grant): number => Number(properties['s3.session-token-expires-at-ms']) || Infinity;

function nextRenewal(grants: readonly Grant[]): number {
  const leftMs = Math.min(...grants.map(expiryOf)) - Date.now();
  return Date.now() + Math.max(leftMs - MARGIN_MS, leftMs / 2, LEAST_PAUSE_MS);
}

export function renewingVendor(label: string, first: readonly Grant[], fetch: () => Promise<Grant[]>): Vendor {
  const shared = singleFlight<void>();
  let grants = first;
  let renewAt = nextRenewal(grants);

  const renew = (): Promise<void> =>
    shared('', async () => {
      try {
        grants = await fetch();
        renewAt = nextRenewal(grants);
      } catch (error) {
        const message = `the storage credentials from ${label} could not be renewed. ${messageOf(error)}`;
        throw error instanceof Refusal ? new Refusal(message) : new Error(message);
      }
    });

  return {
    label,
    async grantFor(location) {
      if (Date.now() >= renewAt)
        await renew().catch((error: unknown) => {
          const held = longestCovering(grants, location);
          if (held && expiryOf(held) <= Date.now()) throw error;
          renewAt = nextRenewal(grants);
        });
      const grant = longestCovering(grants, location);
      // Without one, the request would go out under this machine's own identity.
      if (!grant && longestCovering(first, location)) {
        renewAt = Math.min(renewAt, Date.now() + LEAST_PAUSE_MS);
        throw new Error(`${label} no longer hands out credentials for it. Check the table's grants there.`);
      }
      return grant;
    },
    async replace(refused) {
      if (grants.includes(refused)) await renew();
    },
  };
}
