"""The audio operators against PyTorch and librosa: `python -m benchmarks.audio_speed`."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import scipy.signal
import soundfile
import torch

import dynops
from benchmarks.figures import compete, state
from benchmarks.peers import optional
from benchmarks.stft_speed import GROUPS, Case
from benchmarks.timing import Contender
from benchmarks.trial import sized

RATE = 16_000
librosa = optional("librosa")


def compare(title: str, case: object, calls: dict[str, Contender]) -> None:
    calls = {name: call for name, call in calls.items() if librosa or name != "librosa"}
    expected = calls["dynops"]()
    for name, call in calls.items():
        if not np.linalg.norm(np.asarray(call()) - expected) < 1e-5 * np.linalg.norm(expected):
            raise SystemExit(f"{title}: dynops and {name} differ")
    compete("operators", title, case, calls)


def signal(shape: tuple[int, ...], dtype: str = "float32") -> np.ndarray:
    parts = np.random.default_rng(0).uniform(-1, 1, (2, *shape))
    return (parts[0] + 1j * parts[1] if "complex" in dtype else parts[0]).astype(dtype)


def squared(spectra):
    """Faster in both peers than `abs(spectra) ** 2`."""
    return spectra.real**2 + spectra.imag**2


def whisper(batch: int, sounding: int | None = None) -> dict[str, Contender]:
    """Whisper's features of 30 s, of which all but the first `sounding` samples are silence."""
    x, filters = signal((batch, sized(30, 1) * RATE)), dynops.mel_filters(RATE, 400, 80)
    padding = {"lengths": [sounding] * batch, "pad_value": "silence"} if sounding else {}
    x[:, sounding or x.shape[1] :] = 0
    window, weights = torch.hann_window(400), torch.from_numpy(filters)

    def with_torch() -> torch.Tensor:
        spectra = torch.stft(torch.from_numpy(x), 400, 160, window=window, return_complex=True)
        logs = (weights @ squared(spectra[..., :-1])).clamp_(min=1e-10).log10_()
        return torch.maximum(logs, logs.amax((-2, -1), keepdim=True) - 8).add_(4).div_(4)

    def with_librosa() -> np.ndarray:
        spectra = librosa.stft(x, n_fft=400, hop_length=160, pad_mode="reflect")
        logs = np.log10(np.maximum(filters @ squared(spectra[..., :-1]), 1e-10))
        return (np.maximum(logs, logs.max((-2, -1), keepdims=True) - 8) + 4) / 4

    ours = partial(dynops.log_mel, x, RATE, preset="whisper", **padding)
    return {"dynops": ours, "PyTorch": with_torch, "librosa": with_librosa}


def transforms(case: Case, inverse: bool) -> dict[str, Contender]:
    x, is_complex = signal(case.shape, case.dtype), "complex" in case.dtype
    window = scipy.signal.get_window("hann", case.n_fft).astype(x.real.dtype)
    options = {"n_fft": case.n_fft, "hop_length": case.hop, "window": window}
    for_torch = options | {"window": torch.from_numpy(window)}
    if inverse:
        spectra = dynops.stft(x, **options)
        calls = {
            "dynops": partial(dynops.istft, spectra, **options, return_complex=is_complex),
            "PyTorch": partial(
                torch.istft, torch.from_numpy(spectra), **for_torch, return_complex=is_complex
            ),
            "librosa": lambda: librosa.istft(spectra, **options),
        }
    else:
        calls = {
            "dynops": partial(dynops.spectrogram, x, **options),
            "PyTorch": lambda: squared(
                torch.stft(torch.from_numpy(x), **for_torch, return_complex=True)
            ),
            "librosa": lambda: squared(librosa.stft(x, **options, pad_mode="reflect")),
        }
    return {name: call for name, call in calls.items() if not (is_complex and name == "librosa")}


def peak_megabytes(folder: Path, minutes: int) -> float:
    with soundfile.SoundFile(folder / "in.wav", "w", RATE, 1) as file:
        for _ in range(minutes):
            file.write(signal((60 * RATE,)))
    # Through a small process: a child's peak starts from the size of its parent.
    measure = "import os, sys; child = os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]); "
    measure += "print(os.wait4(child, 0)[2].ru_maxrss)"
    command = [sys.executable, "-m", "dynops", "stft", "in.wav", "-o", "out.npy"]
    environment = {name: value for name, value in os.environ.items() if "MALLOC" not in name}
    done = subprocess.run(
        [sys.executable, "-c", measure, *command],
        cwd=folder,
        env=environment,
        check=True,
        capture_output=True,
    )
    return int(done.stdout.split()[-1]) / 1024


def main() -> None:
    for batch in (1, 16):
        compare("Whisper's `log_mel`", f"[{batch}, 480000]", whisper(batch))
    title = "Whisper's `log_mel`, 5 s padded with silence to 30"
    compare(title, "8 clips", whisper(8, sized(5 * RATE, 4000)))
    for title, inverse in {"`spectrogram`": False, "`istft`": True}.items():
        for case in (case._replace(return_complex=True) for case in GROUPS["usual"]):
            compare(title, case, transforms(case, inverse))
    with tempfile.TemporaryDirectory() as folder:
        _, short, long = (
            peak_megabytes(Path(folder), minutes) for minutes in sized((1, 6, 60), (1, 1, 1))
        )
    state("limits", "Peak of `dynops stft` on 6 and 60 minutes", f"{short:.0f}, {long:.0f} MB")


if __name__ == "__main__":
    main()
