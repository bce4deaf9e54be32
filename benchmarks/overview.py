"""The README's picture, from a case of each kind: `python -m benchmarks.overview [FILE]`."""

import sys
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure

import dynops
from benchmarks import audio_speed, layout_speed, logdet_speed, matmul_speed, stft_speed
from benchmarks.timing import Contender, race
from dynops.core.device import host_device

NOT_PEERS = ("dynops", "copy")
AHEAD, BEHIND = "#2a6f97", "#c8553d"
SPEECH = stft_speed.Case((16, 160_000), 400, 160)


def stft(*case) -> dict[str, Contender]:
    return stft_speed.contenders(stft_speed.Case(*case), dynops.get_num_threads())


def logdet(n: int, batch: int) -> dict[str, Contender]:
    return logdet_speed.contenders(logdet_speed.matrices(n, batch, "float32"))


def matmul(*sides, layout: str = "NN", **more) -> dict[str, Contender]:
    case = matmul_speed.Case(*sides, **more)
    group = matmul_speed.Group([case], (layout,), is_uncached=layout == "packed")
    own, plain, packing = matmul_speed.contenders(group, case)
    return {"dynops": own[layout]} | plain | packing


CASES = {
    "STFT, 16 clips of 10 s, n_fft 400": partial(stft, *SPEECH),
    "STFT, 4 clips of 10 s, n_fft 2048": partial(stft, (4, 441_000), 2048, 512),
    "Inverse STFT, 16 clips of 10 s": partial(audio_speed.transforms, SPEECH, inverse=True),
    "Whisper's log-mel, 30 s": partial(audio_speed.whisper, 1),
    "logdet, 50,000 of 8 x 8": partial(logdet, 8, 50_000),
    "logdet, 500 of 64 x 64": partial(logdet, 64, 500),
    "logdet, one of 2048 x 2048": partial(logdet, 2048, 1),
    "matmul, 10,000 of 8 x 8": partial(matmul, 8, 8, 8, "float32", batch=(10_000,)),
    "matmul, float16, 8 rows by packed 4096 x 4096": partial(
        matmul, 8, 4096, 4096, "float16", layout="packed"
    ),
    "matmul, float16, 1024 cubed": partial(matmul, 1024, 1024, 1024, "float16"),
    "matmul, float32, 1024 cubed": partial(matmul, 1024, 1024, 1024, "float32"),
    "NCHW to NHWC, 32 x 64 x 56 x 56": partial(layout_speed.contenders, *layout_speed.CASES[0]),
}


def lead(calls: dict[str, Contender]) -> tuple[float, str]:
    """Over the fastest peer, and its name."""
    seconds = {name: timing.seconds for name, timing in race(calls).items()}
    fastest = min((name for name in seconds if name not in NOT_PEERS), key=seconds.__getitem__)
    return seconds[fastest] / seconds["dynops"], fastest


def main(path: Path) -> None:
    leads = [lead(contenders()) for contenders in CASES.values()]
    ratios = [ratio for ratio, _ in leads]
    figure = Figure(figsize=(8, 3.6), dpi=110, layout="constrained")
    panel = figure.subplots()
    bars = panel.barh([*CASES], ratios, color=[AHEAD if r >= 1 else BEHIND for r in ratios])
    panel.bar_label(bars, [f"{ratio:.1f} ({peer})" for ratio, peer in leads], padding=4)
    panel.axvline(1, color="black", linewidth=0.8)
    machine = f"{dynops.get_num_threads()} cores of {host_device().name}"
    panel.set(xlim=(0, 1.2 * max(ratios)), xlabel=f"Times as fast as the fastest peer, {machine}")
    panel.invert_yaxis()
    panel.spines[["top", "right"]].set_visible(False)
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path)
    print(f"wrote {path}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "build/overview.png"))
