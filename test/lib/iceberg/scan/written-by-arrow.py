"""Writes seeded random ORC files with Apache ORC's C++ library, as Impala does, and prints their rows."""

import json
import random
import sys
from datetime import datetime, timedelta
from decimal import Decimal

import pyarrow as pa
from pyarrow import orc

ROWS = 2500


def longs(rng):
    """Stretches of the shapes that have run-length encodings of their own, in every width."""
    while True:
        bits, length = rng.randint(1, 63), rng.choice([1, 3, 9, 60, 200])
        base = rng.randint(-(2**bits), 2**bits - 1) // 2
        small = lambda: rng.getrandbits(max(1, bits - 12) if bits > 20 else 2)
        step, value = rng.choice([-1, 1]), base
        shape = rng.choice(
            [
                lambda: base,
                lambda: value + step,
                lambda: value + step * small(),
                lambda: rng.randint(-(2**bits), 2**bits - 1),
                lambda: base + (rng.getrandbits(bits - 1) if rng.random() < 0.03 else rng.getrandbits(3)),
            ]
        )
        for _ in range(length):
            value = max(-(2**63), min(2**63 - 1, shape()))
            yield value


def write(path, seed, options):
    rng = random.Random(seed)
    numbers = longs(rng)
    maybe = lambda value: None if rng.random() < 0.1 else value
    text = lambda: rng.choice(["", "é", "😀\0", "x" * 40])
    rows = [
        {
            "id": row,
            "n": next(numbers),
            "price": maybe(Decimal(rng.randint(-(10**19), 10**19) * 10 ** rng.randint(0, 4)).scaleb(-4)),
            "at": maybe(datetime(1960, 1, 1) + timedelta(seconds=rng.randint(0, 2**31), microseconds=rng.choice([0, 999, 1000, 123456]))),
            "items": maybe([maybe({"s": maybe(text()), "b": maybe(rng.random() < 0.5)}) for _ in range(rng.randint(0, 3))]),
        }
        for row in range(ROWS)
    ]
    item = pa.struct([("s", pa.string()), ("b", pa.bool_())])
    types = [pa.int32(), pa.int64(), pa.decimal128(30, 4), pa.timestamp("us"), pa.list_(item)]
    table = pa.Table.from_pylist(rows, pa.schema(zip(rows[0], types)))
    orc.write_table(table, path, batch_size=500, stripe_size=8192, **options)
    return rows


def as_json(value):
    return f"{value:.4f}" if isinstance(value, Decimal) else value.isoformat(timespec="microseconds")


print(json.dumps([write(file["path"], file["seed"], file["options"]) for file in json.loads(sys.argv[1])], default=as_json))
