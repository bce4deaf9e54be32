"""What only a new process can show: its memory and its idle load."""

import os
import statistics
import subprocess
import sys
import textwrap

from benchmarks.figures import state
from benchmarks.trial import sized

RUNS = sized(5, 1)

# A first call loads the code, and the peak is then reset. Tables and workspace do count.
MEMORY = """
    import numpy as np, dynops
    def kibibytes(field):
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) for line in status if line.startswith(field))
    x = np.ones({length}, "{dtype}")
    dynops.stft(x[:100], 16)
    with open("/proc/self/clear_refs", "w") as reset:
        reset.write("5")
    before = kibibytes("VmRSS")
    spectra = dynops.stft(x, {n_fft}, window="hann")
    print(((kibibytes("VmHWM") - before) * 1024 - spectra.nbytes) / 1e6)
"""

IDLE = """
    import time, numpy as np, dynops
    dynops.stft(np.ones(10**6, "float32"), 400)
    start = time.process_time()
    time.sleep(1)
    print(1e3 * (time.process_time() - start))
"""


def figure(code: str, **environment: str) -> float:
    """The number that a new interpreter prints."""
    command = [sys.executable, "-c", textwrap.dedent(code)]
    return float(subprocess.check_output(command, env=os.environ | environment))


def seconds(code: str, **environment: str) -> float:
    timed = f"import time; start = time.perf_counter()\n{textwrap.dedent(code)}"
    return figure(timed + "print(time.perf_counter() - start)", **environment)


def median(code: str, **environment: str) -> float:
    figure(code)  # fills the compile cache
    return statistics.median(figure(code, **environment) for _ in range(RUNS))


def main() -> None:
    peak = median(MEMORY.format(length=sized(10**7, 10**4), n_fft=8192, dtype="float32"))
    state("limits", "Peak of `stft` beyond its result, `n_fft` 8192", f"{peak:.1f} MB")
    idle = median(IDLE, OPENBLAS_NUM_THREADS="1")  # NumPy's own threads spin after import
    state("limits", "CPU time in the second after a call", f"{idle:.1f} ms")


if __name__ == "__main__":
    main()
