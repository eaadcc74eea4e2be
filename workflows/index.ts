export { icebergInsert } from './export.js';
export { rebalance } from './rebalance.js';
export { rebalanceWindow } from './window.js';
