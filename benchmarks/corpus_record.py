"""The cost of an output folder's record: `python -m benchmarks.corpus_record [ENTRIES]`."""

import contextlib
import resource
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.trial import sized
from dynops.cli.io.record import Appender, Entry, Record


def name(number: int) -> str:
    return f"{number // 1000}/{number // 50}/{number // 1000}-{number // 50}-{number:07}"


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3  # as Linux counts


def main(entries: int) -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        appender = Appender(Record(Path(folder), stack), "0123456789ab", {"kind": "fbank"})
        now, start = time.time_ns(), time.perf_counter()
        for n in range(entries):
            output = f"{name(n)}.npy", appender.options_id, 16_000, 1, "float32"
            source = f"../corpus/{name(n)}.flac", 200_000 + n, now + n, 2**31 + n, 16_000
            appender.check_turn()
            appender.append(Entry(*output, 300_000 + n, now + n, 2**31 + n, False, *source))
        print(f"append: {(time.perf_counter() - start) / entries * 1e6:.0f} us for each output")

        before, start = peak_megabytes(), time.perf_counter()
        record = Record(Path(folder), stack)
        seconds, size = time.perf_counter() - start, record.path.stat().st_size / 1e6
        print(f"read: {seconds:.1f} s and {peak_megabytes() - before:.0f} MB, for {size:.0f} MB")

        start = time.perf_counter()
        assert all(record.get(f"{name(n)}.npy") for n in range(entries))
        print(f"look up: {(time.perf_counter() - start) / entries * 1e6:.0f} us for each output")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else sized(1_000_000, 100))
