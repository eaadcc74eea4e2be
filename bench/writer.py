"""The peer: PyIceberg appends the CSV on standard input to a new table. Prints its CPU seconds and peak megabytes."""

import resource
import sys

import pyarrow as pa
from pyarrow import csv
from pyiceberg.catalog.sql import SqlCatalog

folder, partition_by = sys.argv[1:]
types = {"event_id": pa.int32(), "event_ts": pa.timestamp("us"), "event_details": pa.string(), "subsystem_id": pa.int32()}
catalog = SqlCatalog("peer", uri=f"sqlite:///{folder}/catalog.db", warehouse=f"file://{folder}")
catalog.create_namespace("bench")
table = catalog.create_table("bench.events", pa.schema(types))
if partition_by:
    table.update_spec().add_identity(partition_by).commit()
table.append(
    csv.read_csv(sys.stdin.buffer, csv.ReadOptions(column_names=list(types)), convert_options=csv.ConvertOptions(column_types=types))
)
usage = resource.getrusage(resource.RUSAGE_SELF)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, table.current_snapshot().summary["added-records"])
