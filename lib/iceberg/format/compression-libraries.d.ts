declare module 'snappyjs' {
  export function uncompress(compressed: Buffer): Buffer;
}

declare module 'seek-bzip' {
  export function decode(compressed: Buffer): Buffer;
}

declare module 'lz4js' {
  /** Returns where its output ends. */
  export function decompressBlock(from: Buffer, to: Buffer, fromStart: number, length: number, toStart: number): number;
}
