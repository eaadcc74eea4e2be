"""PyIceberg fed by COPY, and feeding it. Prints how many rows it moved, and in how many seconds.

peer.py whole|streamed TABLE PARTITION_COLUMN [PROPERTY=VALUE ...]
peer.py load METADATA_FILE TABLE
"""

import os
import subprocess
import sys
import tempfile
import time

import pyarrow as pa
from pyarrow import csv
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table import StaticTable

MONEY = pa.decimal128(15, 2)
SCHEMAS = {
    "bench.events": {
        "event_id": pa.int32(),
        "event_ts": pa.timestamp("us", "UTC"),
        "event_details": pa.string(),
        "subsystem_id": pa.int32(),
    },
    "bench.lineitem": {
        "l_orderkey": pa.int64(),
        **dict.fromkeys(["l_partkey", "l_suppkey", "l_linenumber"], pa.int32()),
        **dict.fromkeys(["l_quantity", "l_extendedprice", "l_discount", "l_tax"], MONEY),
        **dict.fromkeys(["l_returnflag", "l_linestatus"], pa.string()),
        **dict.fromkeys(["l_shipdate", "l_commitdate", "l_receiptdate"], pa.date32()),
        **dict.fromkeys(["l_shipinstruct", "l_shipmode", "l_comment"], pa.string()),
    },
}
PSQL = ["psql", "-X", "-c"]


def insert(read, source, partition_by, *properties):
    schema = pa.schema(SCHEMAS[source])
    with tempfile.TemporaryDirectory(dir=".") as folder:
        folder = os.path.abspath(folder)
        catalog = SqlCatalog("peer", uri=f"sqlite:///{folder}/catalog.db", warehouse=f"file://{folder}")
        catalog.create_namespace("bench")
        table = catalog.create_table(source, schema, properties=dict(each.split("=") for each in properties))
        if partition_by:
            table.update_spec().add_identity(partition_by).commit()
        started = time.monotonic()
        with subprocess.Popen(PSQL + [f"COPY (TABLE {source}) TO STDOUT CSV"], stdout=subprocess.PIPE) as copy:
            names, types = csv.ReadOptions(column_names=schema.names), csv.ConvertOptions(column_types=schema)
            table.append(read(copy.stdout, names, convert_options=types))
        print(table.current_snapshot().summary["added-records"], time.monotonic() - started)


def load(metadata, into):
    started = time.monotonic()
    batches = StaticTable.from_metadata(metadata).scan().to_arrow_batch_reader()
    copy = subprocess.Popen(PSQL + [f"COPY {into} FROM STDIN CSV"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    with csv.CSVWriter(copy.stdin, batches.schema, write_options=csv.WriteOptions(include_header=False)) as writer:
        for batch in batches:
            writer.write(batch)
    print(copy.communicate()[0].split()[-1].decode(), time.monotonic() - started)


mode, *arguments = sys.argv[1:]
if mode == "load":
    load(*arguments)
else:
    insert(csv.open_csv if mode == "streamed" else csv.read_csv, *arguments)
