"""Writes small Parquet and ORC files without field ids into a folder."""

import json
import sys

import pyarrow as pa
from pyarrow import orc, parquet

INT = pa.int32()
COUNTS = pa.map_(pa.string(), INT)

TABLES = {
    "upper": {
        "ID": pa.array([1], INT),
        "S": pa.array([{"X": 2}], pa.struct([("X", INT)])),
        "L": pa.array([[{"Y": 3}]], pa.list_(pa.struct([("Y", INT)]))),
    },
    "twins": {
        "ab": pa.array([1], INT),
        "AB": pa.array([2], INT),
        "s": pa.array([{"AB": 3, "ab": 4}], pa.struct([("AB", INT), ("ab", INT)])),
        "other": pa.array([5], INT),
    },
    "numbered": {"_col0": pa.array([1], INT)},
    "repeated": {
        "m": pa.array([[("k", 1), ("a", 2), ("a", 3), ("k", None)], [("b", 1), ("a", 2)], [], None], COUNTS),
        "deep": pa.array([[[(1, [("x", 0)]), (1, [("y", 1), ("y", 2)])]], [], [None], None], pa.list_(pa.map_(INT, COUNTS))),
    },
    "half": {"at": pa.array([500_000], pa.timestamp("us"))},
    "micro": {"at": pa.array([2_000_001], pa.timestamp("us"))},
    "epoch": {"at": pa.array([-1_500_000, -1_000_000, -999_001, -500_000, -1, 500_000], pa.timestamp("us"))},
}

folder = json.loads(sys.argv[1])
for name, columns in TABLES.items():
    parquet.write_table(pa.table(columns), f"{folder}/{name}.parquet")
    orc.write_table(pa.table(columns), f"{folder}/{name}.orc")
print("null")
