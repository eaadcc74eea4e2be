import type { Dependencies } from './attempt.js';
import { consentActivities } from './consents.js';
import { moveActivities } from './moves.js';
import { openingActivities } from './opening.js';
import { recheckActivities } from './recheck.js';
import { resizeActivities } from './resize.js';
import { sequenceActivities } from './sequence.js';
import { settlingActivities } from './settling.js';
import { summaryActivities } from './summary.js';
import { swapActivities } from './swaps.js';
import { windowActivities } from './windows.js';

export const rebalanceActivities = (dependencies: Dependencies) => ({
  ...openingActivities(dependencies),
  ...sequenceActivities(dependencies),
  ...recheckActivities(dependencies),
  ...consentActivities(dependencies),
  ...moveActivities(dependencies),
  ...swapActivities(dependencies),
  ...resizeActivities(dependencies),
  ...settlingActivities(dependencies),
  ...summaryActivities(dependencies),
  ...windowActivities(dependencies),
});

export type RebalanceActivities = ReturnType<typeof rebalanceActivities>;
