export { rebalance } from './rebalance.js';
export { rebalanceWindow } from './window.js';
