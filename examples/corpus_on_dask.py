"""Kaldi's features for a tree of FLAC files, on a Dask cluster.

    python examples/corpus_on_dask.py CORPUS OUTPUT [SCHEDULER_ADDRESS]

With no address it starts a cluster on this machine. The workers must see both folders. The outputs
are those of `dynops stft CORPUS --kind fbank --mono -o OUTPUT --skip-existing`.
"""

import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import soundfile
from distributed import Client

import dynops

FILES_IN_A_TASK = 64


def convert(jobs: list[tuple[Path, Path]]) -> int:
    dynops.set_num_threads(1)  # the workers have the cores between them
    by_rate = defaultdict(dict)
    for source, target in jobs:
        samples, rate = soundfile.read(source, dtype="float32", always_2d=True)
        by_rate[rate][target] = 32768 * samples.mean(1)
    for rate, clips in by_rate.items():
        for target, features in zip(
            clips, dynops.fbank(dynops.Clips(clips.values()), rate), strict=True
        ):
            target.parent.mkdir(parents=True, exist_ok=True)
            with open(partial := target.with_suffix(".partial"), "wb") as file:
                np.save(file, features)
            partial.replace(target)  # so that a killed worker leaves no half of a file
    return len(jobs)


if __name__ == "__main__":
    corpus, output = (Path(name).resolve() for name in sys.argv[1:3])
    sources = sorted(corpus.rglob("*.flac"))
    jobs = [(path, output / path.relative_to(corpus).with_suffix(".npy")) for path in sources]
    jobs = [job for job in jobs if not job[1].exists()]
    tasks = [jobs[n : n + FILES_IN_A_TASK] for n in range(0, len(jobs), FILES_IN_A_TASK)]
    with Client(*sys.argv[3:], **({} if sys.argv[3:] else {"dashboard_address": None})) as client:
        print(f"Transformed {sum(client.gather(client.map(convert, tasks)))} files.")
