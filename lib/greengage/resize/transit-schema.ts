// How to tell the tables that lib/greengage/online has in transit.

export const SCHEMA = 'ggflow_transit';

/** SQL for the OIDs of all transit classes. */
export const TRANSIT_CLASSES = `SELECT o.oid FROM pg_catalog.pg_opclass o JOIN pg_catalog.pg_namespace n ON n.oid = opcnamespace
                                 WHERE nspname = '${SCHEMA}'`;

/** SQL for whether a row of gp_distribution_policy has a transit class. These servers give null for an empty ARRAY(query). */
export const IS_IN_TRANSIT = `coalesce(distclass::oid[] && ARRAY(${TRANSIT_CLASSES}), false)`;
