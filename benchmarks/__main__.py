"""Every benchmark, each in its own process."""

import os
import subprocess
import sys

# glibc then keeps freed memory, so that nobody pays page faults for a large output. With the
# default settings the peers pay more of them than dynops, which would flatter it.
NO_PAGE_FAULTS = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 32)}


def run(title: str, *arguments: str, **environment: str) -> None:
    print(f"\n## {title}\n", flush=True)
    subprocess.run([sys.executable, "-m", *arguments], env=os.environ | environment, check=True)


run("Machine", "dynops", "info")
run("Start-up", "benchmarks.start_up")
run("Small calls", "benchmarks.small_calls", **NO_PAGE_FAULTS)
run("STFT, without page faults", "benchmarks.stft_speed", **NO_PAGE_FAULTS)
run("STFT, with the default allocator", "benchmarks.stft_speed", "headline", "speech")
run("STFT in a new process", "benchmarks.stft_process")
run("STFT accuracy", "benchmarks.stft_accuracy")
run("STFT by DFT matrix", "benchmarks.stft_strategies")
run("Audio", "benchmarks.audio_speed", **NO_PAGE_FAULTS)
run("A speech front end", "benchmarks.speech_speed", **NO_PAGE_FAULTS)
run("matmul", "benchmarks.matmul_speed", **NO_PAGE_FAULTS)
run("matmul across shapes", "benchmarks.matmul_steadiness", **NO_PAGE_FAULTS)
run("matmul accuracy", "benchmarks.matmul_accuracy")
run("Layouts", "benchmarks.layout_speed", **NO_PAGE_FAULTS)
run("logdet", "benchmarks.logdet_speed", **NO_PAGE_FAULTS)
run("logdet at every small size", "benchmarks.logdet_sizes", **NO_PAGE_FAULTS)
run("logdet accuracy", "benchmarks.logdet_accuracy")
run("Inverses, factors and solutions", "benchmarks.linalg_speed", **NO_PAGE_FAULTS)
run("Whole steps over small matrices", "benchmarks.linalg_steps", **NO_PAGE_FAULTS)
run("slogdet from JAX", "benchmarks.jax_speed", **NO_PAGE_FAULTS)
run("The example operators of the kit", "benchmarks.kit_speed", **NO_PAGE_FAULTS)
run("The C interface", "benchmarks.c_speed", **NO_PAGE_FAULTS)
run("Whole steps in PyTorch", "benchmarks.torch_speed", **NO_PAGE_FAULTS)
run("Whole models", "benchmarks.model_speed")
run("Awkward calls", "benchmarks.cliffs", **NO_PAGE_FAULTS)
run("Larger sizes, many shapes and Ctrl-C", "benchmarks.scaling", **NO_PAGE_FAULTS)
run("The picture in the README", "benchmarks.overview", **NO_PAGE_FAULTS)
