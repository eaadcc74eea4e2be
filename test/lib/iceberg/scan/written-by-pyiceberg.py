"""Writes tables with PyIceberg into a JDBC catalog on S3, and prints the ids that its own scans find."""

import datetime as dt
import json
import sys
import uuid
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg import transforms as x
from pyiceberg import types as t
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.schema import Schema

given = json.loads(sys.argv[1])
catalog = SqlCatalog("py", **given["properties"])
catalog.create_namespace("ns")


def schema_of(**types):
    return Schema(*(t.NestedField(at + 1, name, kind) for at, (name, kind) in enumerate(types.items())))


def append(table, rows):
    table.append(pa.Table.from_pylist(rows, schema=table.schema().as_arrow()))


every = catalog.create_table("ns.every", schema_of(
    id=t.LongType(), ok=t.BooleanType(), i=t.IntegerType(), f=t.FloatType(), d=t.DoubleType(),
    small=t.DecimalType(9, 2), large=t.DecimalType(38, 10), day=t.DateType(), time=t.TimeType(),
    ts=t.TimestampType(), tz=t.TimestamptzType(), s=t.StringType(), u=t.UUIDType(), fixed=t.FixedType(2),
    b=t.BinaryType(), l=t.ListType(101, t.TimestamptzType(), False),
    m=t.MapType(102, t.IntegerType(), 103, t.ListType(104, t.StringType(), False), False),
    st=t.StructType(t.NestedField(105, "x", t.DecimalType(5, 1))),
))
moment = dt.datetime(1969, 12, 31, 23, 59, 59, 999999)
zoned = moment.replace(tzinfo=dt.timezone.utc)
append(every, [
    dict(id=2**63 - 1, ok=True, i=-(2**31), f=0.1, d=0.1 + 0.2, small=Decimal("-1.28"),
         large=Decimal("1234567890123456789012345678.0123456789"), day=moment.date(), time=moment.time(),
         ts=moment, tz=zoned, s="é\t😀", u=uuid.UUID("f79c3e09-677c-4bbd-a479-3f349cb785e7").bytes, fixed=b"\x00\xff",
         b=b"", l=[zoned, None], m={1: ["a", None]}, st={"x": Decimal("1.5")}),
    dict(id=1),
])

for version in "12":
    table = catalog.create_table(
        f"ns.evolved{version}",
        schema_of(id=t.IntegerType(), ts=t.TimestampType(), kind=t.StringType()),
        properties={"format-version": version, "write.avro.compression-codec": {"1": "gzip", "2": "zstd"}[version]},
    )

    def rows(ids, kind="kind"):
        return [{"id": n, "ts": moment + dt.timedelta(days=9 * (n % 7) - 20), kind: ["a b", "a/c", None][n % 3]} for n in ids]

    append(table, rows(range(10)))
    with table.update_spec() as spec:
        spec.add_field("ts", x.MonthTransform(), "ts_month").add_identity("kind")
    append(table, rows(range(10, 20)))
    with table.update_spec() as spec:
        spec.remove_field("kind").add_field("id", x.BucketTransform(2), "id_bucket")
    with table.update_schema() as schema:
        schema.rename_column("kind", "sort")
    append(table, rows(range(20, 30), "sort"))
    table.delete("id IN (3, 14, 25)")

# A file from outside Iceberg: no field ids, another order, and a narrow integer.
imported = catalog.create_table("ns.imported", schema_of(id=t.IntegerType(), ts=t.TimestampType(), l=t.ListType(9, t.LongType(), False)))
location = f"{imported.location()}/outside.parquet"
with imported.io.new_output(location).create() as sink:
    pq.write_table(pa.table({"l": [[1, 2]], "id": pa.array([7], pa.int16()), "ts": [moment]}), sink)
imported.add_files([location])

print(json.dumps({
    name: [sorted(catalog.load_table(f"ns.{name}").scan(row_filter=where).to_arrow()["id"].to_pylist()) for where in given["filters"]]
    for name in ["evolved1", "evolved2"]
}))
