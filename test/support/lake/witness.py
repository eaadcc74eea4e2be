"""PyIceberg as a witness of what ggflow wrote. It answers one line of JSON with another."""

import json
import sys
import time
import traceback
import uuid
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg import expressions, types
from pyiceberg.avro import decoder, file
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.exceptions import CommitFailedException
from pyiceberg.table import StaticTable

# Its compiled Avro decoder rounds doubles to floats.
file.new_decoder = decoder.StreamingBinaryDecoder


def counts(arrow):
    """The type with every time as a count, since Python's own stop at the years 1 and 9999."""
    if pa.types.is_list(arrow) or pa.types.is_large_list(arrow):
        return pa.large_list(counts(arrow.value_type))
    if pa.types.is_map(arrow):
        return pa.map_(counts(arrow.key_type), counts(arrow.item_type))
    if pa.types.is_struct(arrow):
        return pa.struct([(field.name, counts(field.type)) for field in arrow])
    if pa.types.is_date(arrow):
        return pa.int32()
    return pa.int64() if pa.types.is_temporal(arrow) else arrow


def plain(value):
    if isinstance(value, dict):
        return plain(list(value.values()))
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    if isinstance(value, (bytes, uuid.UUID)):
        return value.hex() if isinstance(value, bytes) else value.hex
    if isinstance(value, Decimal):
        return format(value, "f")
    return value if value is None or isinstance(value, (str, bool)) else repr(value)


def parsed(kind, text):
    if text is None or isinstance(kind, (types.StringType, types.BooleanType)):
        return text
    if isinstance(kind, (types.BinaryType, types.FixedType)):
        return bytes.fromhex(text)
    if isinstance(kind, (types.FloatType, types.DoubleType)):
        return float(text)
    return {types.UUIDType: uuid.UUID, types.DecimalType: Decimal}.get(type(kind), int)(text)


def rows_of(table):
    return [plain(list(row)) for row in zip(*(c.cast(counts(c.type)).to_pylist() for c in table.columns))]


def rows(table, branch=None):
    return rows_of(table.scan(snapshot_id=table.snapshot_by_name(branch).snapshot_id if branch else None).to_arrow())


def totals(table, column):
    values = table.scan(selected_fields=(column,)).to_arrow().column(0)
    return {"rows": len(values), "distinct": len(values.unique())}


def planned(table, tests):
    """For each [column, comparison, value], the files that are left after pruning."""
    def files(column, comparison, text):
        operands = [] if text is None else [parsed(table.schema().find_type(column), text)]
        test = getattr(expressions, comparison)(column, *operands)
        return [task.file.file_path for task in table.scan(row_filter=test).plan_files()]

    return [files(*test) for test in tests]


def transformed(transform, kind, column):
    try:
        return [transform.transform(kind)(value) for value in column.cast(counts(column.type)).to_pylist()]
    except OverflowError:
        return transform.pyarrow_transform(kind)(column).to_pylist()


def misplaced(table):
    """The rows whose file is in another partition than PyIceberg's own transforms give."""
    schema, faults = table.schema(), []
    names = [field.name for field in schema.fields]
    for task in table.scan().plan_files():
        data = pq.read_table(table.io.new_input(task.file.file_path).open()).rename_columns(names)
        for at, field in enumerate(table.specs()[task.file.spec_id].fields):
            source = schema.find_field(field.source_id)
            for value in transformed(field.transform, source.field_type, data.column(source.name)):
                if plain(value) != plain(task.file.partition[at]):
                    faults.append([field.name, plain(value), plain(task.file.partition[at])])
    return faults


def parquet_files(table):
    return [pq.ParquetFile(table.io.new_input(task.file.file_path).open()) for task in table.scan().plan_files()]


def stored(table):
    """The rows as Arrow alone reads the files."""
    return [row for each in parquet_files(table) for row in rows_of(each.read())]


def layouts(table):
    """For each file, its codec and which of its columns may be null."""
    return [
        {"codec": each.metadata.row_group(0).column(0).compression, "nullable": [field.nullable for field in each.schema_arrow]}
        for each in parquet_files(table)
    ]


def append(catalog, name, batches):
    """Appends each batch of rows as a snapshot, trying again whenever another writer came first."""
    catalog = SqlCatalog("default", **catalog)
    for batch in batches:
        while True:
            table = catalog.load_table(name)
            try:
                table.append(pa.Table.from_pylist(batch, schema=table.schema().as_arrow()))
                break
            except CommitFailedException:
                time.sleep(0.02)


for line in sys.stdin:
    question, location, properties, *arguments = json.loads(line)
    try:
        subject = StaticTable.from_metadata(location, properties) if location else properties
        answer = {"value": globals()[question](subject, *arguments)}
    except Exception:
        answer = {"error": traceback.format_exc()}
    print(json.dumps(answer), flush=True)
