import { Refusal, messageOf } from '../../base/errors.js';
import { BrokenFile } from '../format/errors.js';
import type { DataFile } from '../format/manifest.js';
import { STREAM, decodeFooter, decodePostScript, decodeStripeFooter, type Stripe } from '../format/orc/footers.js';
import { ByteStream, CODECS, INFLATERS, type Inflate } from '../format/orc/streams.js';
import type { ByteRange } from '../storage/storage.js';
import { openDecoded, type DecodedFile, type DecodedRows, type FileBytes } from './decoded-rows.js';
import type { FileFormat } from './file-format.js';
import { liesIn } from './fragments.js';
import { orcColumn, type OrcColumn, type StripeStreams } from './orc-columns.js';

/** The longest postscript, and its length. */
const TAIL_BYTES = 256;
/** The most that a chunk's header can count. */
const LARGEST_CHUNK = 2 ** 23;

const numbersOf = (column: OrcColumn): number[] => [column.number, ...column.children.flatMap(numbersOf)];

function inflaterOf(location: string, codec: string, blockSize: number): Inflate {
  const inflate = INFLATERS[codec];
  if (inflate) return (chunk) => inflate(chunk, Math.min(blockSize || LARGEST_CHUNK, LARGEST_CHUNK));
  if (codec === 'NONE') return undefined;
  throw new Refusal(`${location} uses the ORC codec ${codec}, which is not supported. Rewrite it with zlib or zstd.`);
}

async function decodeFile(bytes: FileBytes, file: DataFile): Promise<DecodedFile> {
  const { size } = bytes;
  const broken = (cause: unknown): Error =>
    cause instanceof Refusal ? cause : new BrokenFile(file.path, `is not a whole ORC file (${messageOf(cause)})`);

  /** Trouble with the store is kept apart from trouble with the bytes, as only the first may pass. */
  async function fetchAll(ranges: readonly ByteRange[]): Promise<Buffer[]> {
    if (ranges.some(({ offset, length }) => offset < 0 || offset + length > size)) throw broken('it is truncated');
    await bytes.fetch(ranges);
    return Promise.all(ranges.map((range) => bytes.read(range)));
  }
  function parse<Result>(work: () => Result): Result {
    try {
      return work();
    } catch (error) {
      throw broken(error);
    }
  }

  // The file ends with its footer, its postscript, and one byte for the postscript's length.
  const tailStart = Math.max(0, size - TAIL_BYTES);
  const tail = (await fetchAll([{ offset: tailStart, length: size - tailStart }]))[0]!;
  if (tail.toString('latin1', tail.length - 4, tail.length - 1) !== 'ORC')
    throw broken(
      size < file.sizeInBytes ? `it has ${size} of its ${file.sizeInBytes} bytes` : 'it does not end as one',
    );
  const scriptLength = tail.at(-1)! + 1;
  const script = parse(() => decodePostScript(tail.subarray(-scriptLength, -1)));
  if (script.version[0]) throw new Refusal(`${file.path} is of ORC version 2, which is unfinished and not supported.`);
  const codec = CODECS[script.compression] ?? `number ${script.compression}`;
  const inflate = inflaterOf(file.path, codec, script.compressionBlockSize);
  async function readMessage<Message>(range: ByteRange, decode: (bytes: Buffer) => Message): Promise<Message> {
    const [stored] = await fetchAll([range]);
    return parse(() => decode(new ByteStream(stored!, inflate).rest()));
  }
  const { footerLength } = script;
  const footer = await readMessage({ offset: size - scriptLength - footerLength, length: footerLength }, decodeFooter);
  if (footer.encryption.length) throw new Refusal(`${file.path} is encrypted, which is not supported.`);
  const columns = parse(() => orcColumn(footer.types)).children;

  async function openStripe(stripe: Stripe, wanted: ReadonlySet<number>): Promise<StripeStreams> {
    const end = stripe.offset + stripe.indexLength + stripe.dataLength;
    const stripeFooter = await readMessage({ offset: end, length: stripe.footerLength }, decodeStripeFooter);
    let next = stripe.offset;
    const streams = stripeFooter.streams
      .map((stream) => ({ ...stream, offset: (next += stream.length) - stream.length }))
      .filter(({ column, kind }) => wanted.has(column) && kind <= STREAM.secondary);
    const stored = await fetchAll(streams);
    const found = new Map(streams.map(({ column, kind }, at) => [`${column} ${kind}`, stored[at]!]));
    return {
      fileFooter: footer,
      footer: stripeFooter,
      has: (column, kind) => found.has(`${column} ${kind}`),
      open: (column, kind) => new ByteStream(found.get(`${column} ${kind}`) ?? Buffer.alloc(0), inflate),
    };
  }

  function* rowsOf(
    streams: StripeStreams,
    selected: readonly OrcColumn[],
    firstRow: number,
    count: number,
  ): DecodedRows {
    try {
      const values = selected.map((column) => column.valuesIn(streams));
      for (let row = firstRow; row < firstRow + count; row++) yield [BigInt(row), ...values.map((next) => next())];
    } catch (error) {
      throw broken(error);
    }
  }

  return {
    columns,
    rowCount: footer.stripes.reduce((sum, stripe) => sum + stripe.rows, 0),
    async *rows({ columns: positions, range }) {
      const selected = positions.map((at) => columns[at]!);
      const wanted = new Set(selected.flatMap(numbersOf));
      let firstRow = 0;
      for (const stripe of footer.stripes) {
        const span = { offset: stripe.offset, length: stripe.indexLength + stripe.dataLength };
        if (stripe.rows && (!range || liesIn(span, range, file)))
          yield rowsOf(await openStripe(stripe, wanted), selected, firstRow, stripe.rows);
        firstRow += stripe.rows;
      }
    },
  };
}

export const openOrcFile: FileFormat = (duck, storage, file, signal) =>
  openDecoded({ duck, storage, file, signal }, (bytes) => decodeFile(bytes, file));
