import { Refusal } from '../../base/errors.js';
import { blockDecoder, brokenAvro, readAvroHeader, readBlockStart, type AvroHeader } from '../format/avro.js';
import { BrokenFile } from '../format/errors.js';
import { avroColumns } from './avro-columns.js';
import { memberName, openDecoded, type DecodedFile, type DecodedRows, type FileBytes } from './decoded-rows.js';
import type { FileFormat } from './file-format.js';

interface Block {
  readonly offset: number;
  readonly size: number;
  readonly count: number;
  readonly firstRow: number;
}

const SYNC_BYTES = 16;
const BLOCK_START_BYTES = 20;
/** Most headers fit in the first, and the schema of any table in the second. */
const HEADER_BYTES = [2 ** 16, 2 ** 26] as const;

async function readHeader(bytes: FileBytes, location: string): Promise<AvroHeader> {
  const within = async (length: number): Promise<AvroHeader> =>
    readAvroHeader(await bytes.read({ offset: 0, length: Math.min(length, bytes.size) }), location);
  return within(HEADER_BYTES[0]).catch(() => within(HEADER_BYTES[1]));
}

async function findBlocks(bytes: FileBytes, header: AvroHeader): Promise<{ blocks: Block[]; rowCount: number }> {
  const blocks = [];
  let rowCount = 0;
  for (let offset = header.firstBlock; offset < bytes.size;) {
    const start = await bytes.read({ offset, length: Math.min(BLOCK_START_BYTES, bytes.size - offset) });
    const { count, size, length } = readBlockStart(start);
    blocks.push({ offset: offset + length, size, count, firstRow: rowCount });
    offset += length + size + SYNC_BYTES;
    rowCount += count;
    if (offset > bytes.size) throw new Error('it is truncated');
  }
  return { blocks, rowCount };
}

async function decodeFile(bytes: FileBytes, location: string): Promise<DecodedFile> {
  const header = await readHeader(bytes, location);
  const { layout, children: columns, shape } = avroColumns(header.schema);
  if (shape !== 'struct') throw new Error('it does not hold records');
  const { blocks, rowCount } = await findBlocks(bytes, header);
  const recordsOf = blockDecoder<Record<string, never>>(header, layout);

  function* rowsOf({ count, size, firstRow }: Block, stored: Buffer, selected: readonly number[]): DecodedRows {
    const members = selected.map((at) => ({ name: memberName(at), convert: columns[at]!.convert }));
    let position = BigInt(firstRow);
    try {
      for (const record of recordsOf({ count, data: stored.subarray(0, size), sync: stored.subarray(size) }))
        yield [position++, ...members.map(({ name, convert }) => convert(record[name]!))];
    } catch (error) {
      throw brokenAvro(location, error);
    }
  }

  return {
    columns,
    rowCount,
    async *rows(selection) {
      for (const block of blocks) {
        const stored = await bytes.read({ offset: block.offset, length: block.size + SYNC_BYTES });
        yield rowsOf(block, stored, selection.columns);
      }
    },
  };
}

/** An Avro file is never cut into ranges. */
export const openAvroFile: FileFormat = (duck, storage, file, signal) =>
  openDecoded({ duck, storage, file, signal }, async (bytes) => {
    await bytes.fetch([{ offset: 0, length: bytes.size }]);
    return decodeFile(bytes, file.path).catch((error: unknown) => {
      throw error instanceof BrokenFile || error instanceof Refusal ? error : brokenAvro(file.path, error);
    });
  });
