export { icebergDelete } from './transfer/delete.js';
export { icebergInsert, icebergMerge } from './transfer/insert.js';
export { icebergLoad } from './transfer/load.js';
export { icebergMaintain } from './transfer/maintain.js';
export { icebergPublish, icebergSweep } from './transfer/publish.js';
export { icebergSync } from './transfer/sync.js';
export { notify } from './shared/notify.js';
export { rebalance } from './rebalance/rebalance.js';
export { rebalanceWindow } from './rebalance/window.js';
