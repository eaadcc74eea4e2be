const IDLE_MS = 30_000;

/** Large buffers for reuse. One that is simply dropped holds its memory until a full collection. */
export class BufferPool {
  private spares: Buffer[] = [];
  private readonly expiry = setTimeout(() => {
    this.spares = [];
  }, IDLE_MS).unref();

  take(size: number): Buffer {
    this.spares = this.spares.filter((spare) => spare.length === size);
    return this.spares.pop() ?? Buffer.allocUnsafeSlow(size);
  }

  /** The caller must have done with it. */
  giveBack(buffer: Buffer): void {
    this.spares.push(buffer);
    this.expiry.refresh();
  }
}
