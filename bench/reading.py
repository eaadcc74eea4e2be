"""PyIceberg's side of reading.ts: `plan METADATA FILTER` or `scan METADATA`. Prints a count, seconds and peak MB."""

import re
import sys
import time

from pyiceberg.table import StaticTable

job, location, *where = sys.argv[1:]
table = StaticTable.from_metadata(location)
start = time.perf_counter()
if job == "plan":
    count = len(list(table.scan(*where).plan_files()))
else:
    count = sum(batch.num_rows for batch in table.scan().to_arrow_batch_reader())
seconds = time.perf_counter() - start
with open("/proc/self/status") as status:
    print(count, seconds, int(re.search(r"VmHWM:\s*(\d+)", status.read())[1]) / 1024)
