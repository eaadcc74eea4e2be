export { icebergInsert, icebergMerge } from './export.js';
export { icebergLoad } from './load.js';
export { icebergPublish, icebergSweep } from './publish.js';
export { rebalance } from './rebalance.js';
export { rebalanceWindow } from './window.js';
