import { messageOf } from '../../lib/base/errors.js';

/** One line of `doctor`. */
export interface Finding {
  readonly check: string;
  readonly faults: readonly string[];
  readonly note?: string;
}

export const examine = (check: string, look: () => Promise<readonly string[] | void>): Promise<Finding> =>
  look().then(
    (faults) => ({ check, faults: faults ?? [] }),
    (error) => ({ check, faults: [messageOf(error)] }),
  );
