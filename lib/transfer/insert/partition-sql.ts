// Iceberg's partition transforms in the server's SQL. They decide only which segment gets a row: the writer works out
// each row's partition by itself, so a difference between the two could cost files but never misplace a row.
import type { StagedColumn } from '../../greengage/staging/freeze.js';
import { parseTransform } from '../../iceberg/format/transforms.js';
import { decimalOf, isPrimitive, kindOf, type PrimitiveType, type Type } from '../../iceberg/format/types.js';
import { escapeLiteral } from '../../postgres/session.js';
import { MICROS_FROM_1970_TO_2000 } from '../types/wire.js';

const MASK = 4294967295;
const rotate = (name: string, bits: number): string => `(((${name} << ${bits}) | (${name} >> ${32 - bits})) & ${MASK})`;
// The large constants are written as their negative equals modulo 2^32, so that no product overflows a bigint.
const SCRAMBLE = `k := (k * -862048943) & ${MASK}; h := h # ((${rotate('k', 15)} * 461845907) & ${MASK});`;
const MIX = `${SCRAMBLE} h := (${rotate('h', 13)} * 5 + 3864292196) & ${MASK};`;
const finish = (length: string): string => `
  h := h # ${length};
  h := ((h # (h >> 16)) * -2048144789) & ${MASK};
  h := ((h # (h >> 13)) * -1028477387) & ${MASK};
  RETURN (h # (h >> 16)) & 2147483647;`;

const SESSION_SCHEMA = 'pg_temp';

const hashOverloads = (schema: string): [parameter: string, body: string][] => [
  [
    'v bigint',
    `DECLARE h bigint := 0; k bigint := v & ${MASK};
     BEGIN ${MIX} k := (v >> 32) & ${MASK}; ${MIX} ${finish('8')} END`,
  ],
  [
    'v bytea',
    `DECLARE h bigint := 0; k bigint; n int := length(v); padded bytea := v || decode('000000', 'hex');
     BEGIN
       FOR i IN 0 .. n - 1 BY 4 LOOP
         k := get_byte(padded, i) | (get_byte(padded, i + 1) << 8) | (get_byte(padded, i + 2) << 16)
              | (get_byte(padded, i + 3)::bigint << 24);
         IF i + 4 <= n THEN ${MIX} ELSE ${SCRAMBLE} END IF;
       END LOOP;
       ${finish('n')}
     END`,
  ],
  [
    'v numeric',
    `DECLARE bytes bytea := ''; low int;
     BEGIN
       IF v = 'NaN' OR abs(v) > 1e38 THEN RETURN NULL; END IF;
       LOOP
         low := (v % 256 + 256) % 256;
         bytes := set_byte(decode('00', 'hex'), 0, low) || bytes;
         v := div(v - low, 256);
         EXIT WHEN v = CASE WHEN low < 128 THEN 0 ELSE -1 END;
       END LOOP;
       RETURN ${schema}.ggflow_hash(bytes);
     END`,
  ],
];

/** Murmur3 without its sign bit. */
export const bucketFunctions = (schema: string, volatility: 'VOLATILE' | 'IMMUTABLE'): string =>
  hashOverloads(schema)
    .map(
      ([parameter, body]) =>
        `CREATE OR REPLACE FUNCTION ${schema}.ggflow_hash(${parameter}) RETURNS int LANGUAGE plpgsql STRICT ${volatility} AS $$ ${body} $$;`,
    )
    .join('\n');

/** For one session. Volatile, so that the planner does not copy the call to every place that uses the key. */
export const BUCKET_FUNCTIONS = bucketFunctions(SESSION_SCHEMA, 'VOLATILE');

const FORMATS = { year: 'YYYY', month: 'YYYY-MM', day: 'YYYY-MM-DD', hour: 'YYYY-MM-DD-HH24' };

/** The column as the value that Iceberg will hold. */
function valueOf({ name, type: source }: StagedColumn, type: Type): string {
  if (!isPrimitive(type) || type === 'string') {
    if (source.builtin === 'bpchar') return `${name}::text`;
    // For other types, a cast could differ from what the server prints, which is what the writer reads.
    return ['text', 'varchar'].includes(source.builtin)
      ? name
      : `(CASE WHEN ${name} IS NOT NULL THEN concat(${name}) END)`;
  }
  if (source.builtin === 'timestamptz') return `(${name} AT TIME ZONE 'UTC')`;
  if (kindOf(type) === 'decimal') return `round(${name}::numeric, ${decimalOf(type).scale})`;
  return source.builtin === 'numeric' ? `round(${name})` : name;
}

/** A value that Iceberg cannot hold gives null here, and the writer then names it. */
function hashInput(value: string, type: PrimitiveType, source: string): string {
  const sent = (send: string): string => `('x' || encode(${send}(${value}), 'hex'))::bit(64)::bigint`;
  const kind = kindOf(type);
  if (kind === 'string') return `convert_to(${value}, 'UTF8')`;
  if (kind === 'uuid') return `uuid_send(${value})`;
  if (kind === 'decimal') return `round(${value} * 1e${decimalOf(type).scale})`;
  if (kind === 'date') return `CASE WHEN isfinite(${value}) THEN (${value} - DATE '1970-01-01')::bigint END`;
  if (kind === 'time') return sent('time_send');
  if (kind.startsWith('timestamp'))
    return `CASE WHEN isfinite(${value}) AND ${value} < '294247-01-10' THEN ${sent('timestamp_send')} + ${MICROS_FROM_1970_TO_2000} END`;
  if (kind !== 'int' && kind !== 'long') return value;
  if (source !== 'numeric') return `${value}::bigint`;
  return `CASE WHEN ${value} BETWEEN -9223372036854775808 AND 9223372036854775807 THEN ${value}::bigint END`;
}

/** In UTF-8, the place before any byte that does not continue a character. */
const BETWEEN_CHARACTERS = escapeLiteral('(?![\\x80-\\xBF])');

function truncated(value: string, type: PrimitiveType, width: number, countsBytes = false): string {
  if (type === 'string' && countsBytes) {
    const characters = `regexp_split_to_array(substr(${value}, 1, ${Math.min(4 * width, 2 ** 30)}), ${BETWEEN_CHARACTERS})`;
    return `array_to_string((${characters})[1:${width}], '')`;
  }
  if (type === 'string' || type === 'binary') return `substr(${value}, 1, ${width})`;
  const step = kindOf(type) === 'decimal' ? `${width}e-${decimalOf(type).scale}` : `${width}.`;
  return `(${value}::text::numeric - (${value}::text::numeric % ${step} + ${step}) % ${step})`;
}

function asText(value: string, type: Type): string {
  if (!isPrimitive(type) || type === 'string') return `quote_nullable(${value})`;
  if (type === 'binary' || kindOf(type) === 'fixed') return `encode(${value}, 'hex')`;
  if (type !== 'float' && type !== 'double') return `${value}::text`;
  // A segment may print too few digits to tell two floats apart.
  return `CASE WHEN ${value} = 'NaN' THEN 'NaN' ELSE encode(float8send(${value}), 'hex') END`;
}

export interface KeyPart {
  readonly label: string;
  readonly column: StagedColumn;
  readonly type: Type;
  readonly transform: string;
}

function partText({ column, type, transform }: KeyPart, schema: string): string {
  const value = valueOf(column, type);
  const parsed = parseTransform(transform);
  switch (parsed.name) {
    case 'identity':
      return asText(value, type);
    case 'bucket':
      return `(${schema}.ggflow_hash(${hashInput(value, type as PrimitiveType, column.type.builtin)}) % ${parsed.width})::text`;
    case 'truncate':
      return asText(truncated(value, type as PrimitiveType, parsed.width, column.type.countsBytes), type);
    case 'year':
    case 'month':
    case 'day':
    case 'hour':
      return `to_char(${value}::timestamp, '${FORMATS[parsed.name]}') || CASE WHEN ${value} < '0001-01-01' THEN ' BC' ELSE '' END`;
    case 'void':
    case 'unknown':
      return 'NULL';
  }
}

/** Text such as `event_ts_month=2025-09/kind='a'`, equal for two rows just if all the transformed values are. */
export const keySql = (parts: readonly KeyPart[], functionSchema = SESSION_SCHEMA): string =>
  `(${parts.map((part, at) => `${escapeLiteral(`${at ? '/' : ''}${part.label}=`)} || coalesce(${partText(part, functionSchema)}, 'null')`).join(' || ')}) COLLATE "C"`;
