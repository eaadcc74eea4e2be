/** The request cannot be met, and trying again will not help. The message names the cause and the next step. */
export class Refusal extends Error {
  override readonly name = 'Refusal';
}

/** The cluster is no longer what the plan expects. Only a person can say what to do. */
export class StalePlan extends Error {
  override readonly name = 'StalePlan';
}

export function messageOf(error: unknown): string {
  // Errors from another realm, such as jest's, fail `instanceof`.
  const { message, code } = (error ?? {}) as { message?: string; code?: string };
  return message || code || String(error);
}

/** The errno name of a system error, or the SQLSTATE of a database error. */
export function codeOf(error: unknown): string | undefined {
  return (error as { code?: string } | undefined)?.code;
}
