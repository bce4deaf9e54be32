"""What only a new process can show: its memory and its idle load."""

import os
import statistics
import subprocess
import sys
import textwrap

RUNS = 5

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
    print(f"\nnew processes: medians of {RUNS}\n\n| Measure | Result |\n|---|--:|")
    if sys.platform == "linux":
        for n_fft, dtype in [(400, "float32"), (8192, "float32"), (8191, "complex128")]:
            peaks = [
                median(MEMORY.format(length=n, n_fft=n_fft, dtype=dtype)) for n in (10**6, 10**7)
            ]
            shown = " and ".join(f"{peak:.1f} MB" for peak in peaks)
            print(
                f"| Peak above input and output, {n_fft} {dtype}, 1e6 and 1e7 samples | {shown} |"
            )
    idle = median(IDLE, OPENBLAS_NUM_THREADS="1")  # NumPy's own threads spin after import
    print(f"| CPU time in the second after a threaded call | {idle:.2f} ms |")


if __name__ == "__main__":
    main()
