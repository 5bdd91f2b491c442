"""Reading and typing CSV files of other shapes: CPU time for each byte, against a plain file of as many rows.

Each has an id, a time, two numbers, a bool and a text, and is read at two sizes, one ten times the other.
"""

import gzip
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path

from benchmarks.support.figures import Figure, main
from connectors.decode.whole_file import read_file
from connectors.http_push import Http

HEADER = "id,ts,score,cost,bad,city,note"
FIELDS = {"score": "number", "cost": "number", "bad": "bool", "city": "text"}
PROMPT = '"Dear all,\n' + 'he said, ""yes"" and so on. ' * 8 + '"'
DAY_FIRST = "%d.%m.%Y %H:%M:%S"
START = datetime(2026, 1, 1)


def table(rows, ts="%Y-%m-%dT%H:%M:%SZ", cost="{}", city="oslo", note="x", header=HEADER):
    line = f"r{{n}},{{ts:{ts}}},{{score:.6f}},{{cost}},false,{city},{note}\n"
    return f"{header}\n" + "".join(
        line.format(n=n, ts=START + timedelta(seconds=3 * n), score=n / rows, cost=cost.format(n * 79 / 100))
        for n in range(rows)
    )


SHAPES = {
    "1,000 columns": lambda n: table(n // 50, note="x" + ",1.5" * 1000, header=HEADER + ",c" * 1000),
    "long quoted text with line ends": lambda n: table(n // 5, note=PROMPT),
    "a different text in every row": lambda n: table(n, city="Zürich{n}"),
    "semicolons and decimal commas": lambda n: table(n).replace(",", ";").replace(".", ","),
    "grouped thousands": lambda n: table(n, cost='"{:,.2f}"'),
    "named months": lambda n: table(n, ts="%d %b %Y %H:%M:%S"),
    "a `time_format`": lambda n: table(n, ts=DAY_FIRST),
    "gzip": table,
    "one short row": lambda n: table(n).replace("\nr99,", "\noops\nr99,"),
}


def cost(folder, shape, text):
    content = text.encode()
    (path := folder / "events").write_bytes(gzip.compress(content, 1) if shape == "gzip" else content)
    pattern = DAY_FIRST if "time_format" in shape else None
    source = Http.model_validate(
        {"type": "http", "id": "id", "time": "ts", "time_format": pattern, "fields": FIELDS}
    )
    times = []
    for _ in range(2):
        start = time.process_time()
        assert sum(len(batch.frame) for batch in read_file(path, source))
        times.append(time.process_time() - start)
    return min(times) / len(content)


def measure(quick: bool) -> list[Figure]:
    sizes = (5_000, 50_000) if quick else (50_000, 500_000)
    figures = []
    with tempfile.TemporaryDirectory() as name:
        plain = {rows: cost(Path(name), "", table(rows)) for rows in sizes}
        for shape, write in SHAPES.items():
            ratios = (f"{cost(Path(name), shape, write(n)) / plain[n]:.1f}x at {n:,} rows" for n in sizes)
            figures.append(Figure(f"CSV with {shape}", "; ".join(ratios)))
    return figures


if __name__ == "__main__":
    main(measure)
