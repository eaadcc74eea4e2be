declare module 'seek-bzip' {
  export function decode(compressed: Buffer): Buffer;
}
