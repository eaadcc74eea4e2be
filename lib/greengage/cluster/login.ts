/** From the worker's environment, and never from a workflow's input. Unset means the cluster's owner. */
export const sqlLogin = (): string | undefined => process.env.GGFLOW_SQL_USER || undefined;
