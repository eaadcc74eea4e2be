/** Large buffers for reuse. One that is simply dropped holds its memory until a full collection. */
export class BufferPool {
  private readonly spares: WeakRef<Buffer>[] = [];

  take(size: number): Buffer {
    while (this.spares.length > 0) {
      const spare = this.spares.pop()!.deref();
      if (spare?.length === size) return spare;
    }
    return Buffer.allocUnsafeSlow(size);
  }

  /** The caller must have done with it. */
  giveBack(buffer: Buffer): void {
    this.spares.push(new WeakRef(buffer));
  }
}
