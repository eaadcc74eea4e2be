/** What a schedule starts each time. */
export interface ScheduledWork {
  readonly defaultName: string;
  readonly workflowType: string;
  inputFor(cluster: string): object;
  /** For `schedule list`. */
  readonly memo: { readonly duration?: string | number; readonly job?: string };
}
