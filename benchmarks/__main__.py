"""Every benchmark, each in its own process; and then the manual's tables and picture."""

import os
import subprocess
import sys

from benchmarks import figures

# glibc then keeps freed memory, so that nobody pays page faults for a large output. With the
# default settings the peers pay more of them than dynops, which would flatter it.
NO_PAGE_FAULTS = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 32)}
WITH_THE_DEFAULT_ALLOCATOR = "model_speed", "start_up", "steps_calls", "stft_process"
JOBS = "speech_speed", "torch_speed", "steps_speed", "decomposition_jobs", "model_speed"
OPERATORS = "stft", "audio", "logdet", "linalg", "decomposition", "jax", "matmul", "layout", "kit"
MODULES = (
    *JOBS,
    *(f"{name}_speed" for name in (*OPERATORS, "fft", "filter", "gradient")),
    *("sweep", "sweep_choices", "small_calls", "steps_calls", "c_speed", "start_up"),
    *(f"{name}_accuracy" for name in ("stft", "logdet", "matmul")),
    *("matmul_steadiness", "stft_process", "scaling"),
)

if not sys.argv[1:]:
    figures.FILE.unlink(missing_ok=True)
for name in [*(sys.argv[1:] or MODULES), "page"]:
    print(f"\n## {name}\n", flush=True)
    environment = os.environ | ({} if name in WITH_THE_DEFAULT_ALLOCATOR else NO_PAGE_FAULTS)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], env=environment, check=True)
