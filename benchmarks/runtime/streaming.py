"""`jaxsample sample -o` on ANDES: the writer beside pyarrow's own, and five million rows.

Usage: python -m benchmarks.runtime.streaming [writer] [parquet] [csv]
(csv needs 7 GB of free disk)
"""

import sys
import tempfile
from pathlib import Path

import pyarrow
import pyarrow.csv
import pyarrow.parquet

import jaxsample as js
from benchmarks.harness import KEY, best_time, heading, in_new_process, network_path, row
from jaxsample.results.export import write_draws, write_table

TABLE_ROWS = 300_000
STREAMED_ROWS = 500_000, 5_000_000
PYARROW = {"csv": pyarrow.csv.write_csv, "parquet": pyarrow.parquet.write_table}


def compare_writers(path: Path) -> None:
    """Ours wait until the file is on the disk. pyarrow's does not, and is given a ready table."""
    net = js.load(network_path("andes"))
    chunks = [chunk.values for chunk in js.stream(KEY, net, TABLE_ROWS)]
    frame = js.forward(KEY, net, TABLE_ROWS).to_pandas()
    table, suffix = pyarrow.Table.from_pandas(frame), path.suffix[1:]
    ours = best_time(lambda: write_draws(net.domain, chunks, path), repeats=2)
    from_frame = best_time(lambda: write_table(frame, path), repeats=2)
    theirs = best_time(lambda: PYARROW[suffix](table, path), repeats=2)
    row(suffix, theirs, ours, theirs / ours, from_frame, theirs / from_frame)


def stream(path: Path, count: int) -> None:
    arguments = ["sample", network_path("andes"), "-n", count, "--seed", 0, "-o", path]
    seconds, peak, _ = in_new_process(
        f"import contextlib, sys, jaxsample.cli; sys.argv[1:] = {list(map(str, arguments))}\n"
        "with contextlib.suppress(SystemExit): jaxsample.cli.main()"
    )
    row(path.suffix[1:], f"{count:,}", seconds, peak, path.stat().st_size / 1e6)
    path.unlink()


def main() -> None:
    parts = sys.argv[1:] or ["writer", *PYARROW]
    with tempfile.TemporaryDirectory() as folder:
        if "writer" in parts:
            columns = "pyarrow, s", "From chunks, s", "Ratio", "From a frame, s", "Ratio"
            heading(f"Writing {TABLE_ROWS:,} rows", "Format", *columns)
            for suffix in PYARROW:
                compare_writers(Path(folder, f"rows.{suffix}"))
        if suffixes := [part for part in parts if part in PYARROW]:
            heading("The whole command", "Format", "Rows", "Seconds", "Peak GiB", "File, MB")
            for suffix in suffixes:
                for count in STREAMED_ROWS:
                    stream(Path(folder, f"rows.{suffix}"), count)


if __name__ == "__main__":
    main()
