"""Spectrograms of more audio than the workers have memory: `python examples/zarr_to_zarr.py`.

It needs `dask[array,distributed]` of 2026 or later, `zarr`, and about 2 GB in the temporary folder.
"""

import tempfile

import dask
import dask.array as da
import numpy as np
import zarr
from distributed import Client, LocalCluster

import dynops

WORKERS, WORKER_BYTES = 2, 400_000_000
SHAPE, CHUNKS = (4, 60_000_000), (1, 1_500_000)  # an hour on each channel, at 16 kHz
OPTIONS = {"n_fft": 512, "hop_length": 384, "window": "hann"}


def main(folder: str) -> None:
    noise = da.random.default_rng(0).random(SHAPE, chunks=CHUNKS, dtype="float32")
    noise.to_zarr(f"{folder}/audio.zarr", compressors=None)

    audio = da.from_zarr(f"{folder}/audio.zarr")
    power = dynops.spectrogram(audio, **OPTIONS)  # lazy: nothing is read yet
    power.to_zarr(f"{folder}/power.zarr", compressors=None)

    # The start of one channel, over several chunks, in one piece for comparison.
    alone = dynops.spectrogram(zarr.open(f"{folder}/audio.zarr")[3, :5_000_000], **OPTIONS)[:, :-1]
    stored = zarr.open(f"{folder}/power.zarr")[3, :, : alone.shape[1]]
    print(f"{audio.nbytes / 1e6:.0f} MB in and {power.nbytes / 1e6:.0f} MB out,", end=" ")
    print(f"with {WORKERS * WORKER_BYTES / 1e6:.0f} MB for the workers.")
    print("The bits are those of one call:", np.array_equal(stored, alone))


if __name__ == "__main__":
    limits = {"n_workers": WORKERS, "threads_per_worker": 1, "memory_limit": WORKER_BYTES}
    with (
        # Dask would pause a worker near its limit, and for ever if it then has nothing to spill.
        dask.config.set({"distributed.worker.memory.pause": False}),
        LocalCluster(**limits, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster),
        tempfile.TemporaryDirectory() as scratch,
    ):
        main(scratch)
