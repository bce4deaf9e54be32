"""`dynops stft`."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, BinaryIO

import numpy as np
import typer
from typer import Argument, Option

import dynops
from dynops.cli import plot
from dynops.cli.outputs import check_output, write_outputs
from dynops.cli.sound import read_sound


def stft(
    file: Annotated[Path, Argument(help="A sound file, such as WAV or FLAC.")],
    n_fft: Annotated[int, Option(min=1, help="Samples in a frame.")] = 512,
    hop_length: Annotated[
        int | None, Option(min=1, help="Samples between frames.", show_default="n-fft / 4")
    ] = None,
    win_length: Annotated[
        int | None, Option(min=1, help="Samples in the window.", show_default="n-fft")
    ] = None,
    window: Annotated[str, Option(help="hann, hamming, blackman, boxcar, ...")] = "hann",
    center: Annotated[bool, Option(help="Pad the ends, so frames are centred.")] = True,
    pad_mode: Annotated[str, Option(help="reflect, constant, replicate or circular.")] = "reflect",
    normalized: Annotated[bool, Option("--normalized", help="Divide by sqrt(n-fft).")] = False,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Save the complex spectra as .npy.")
    ] = None,
    picture: Annotated[
        Path | None, Option("--plot", help="Draw the spectrogram: .png, .svg, .pdf or .jpg.")
    ] = None,
    explain: Annotated[bool, Option("--explain", help="Print the plan.")] = False,
) -> None:
    """The short-time Fourier transform of a sound file."""
    if output:
        check_output(output, "-o", [".npy"], [file])
    if picture:
        check_output(picture, "--plot", plot.SUFFIXES, [file])
    samples, rate = read_sound(file)
    channels = "mono" if samples.ndim == 1 else f"{len(samples)} channels"
    seconds = samples.shape[-1] / rate
    typer.echo(f"{typer.format_filename(file)}: {seconds:.2f} s, {rate} Hz, {channels}")

    hop_length = hop_length or max(1, n_fft // 4)
    start = time.perf_counter()
    plan = dynops.plan(
        "stft",
        samples,
        window,
        n_fft=n_fft,
        hop_length=hop_length,
        win_length=win_length,
        center=center,
        pad_mode=pad_mode,
        normalized=normalized,
    )
    planned = time.perf_counter()
    spectra = plan.run(samples)
    done = time.perf_counter()
    if explain:
        typer.echo(plan.explain())
    typer.echo(
        f"{spectra.shape[-2]} bins x {spectra.shape[-1]} frames, {spectra.dtype}, "
        f"in {1e3 * (done - planned):.2f} ms (planned in {planned - start:.2f} s)"
    )

    writers: dict[Path, Callable[[BinaryIO], None]] = {}
    if output:
        writers[output] = lambda stream: np.save(stream, spectra)
    if picture:
        step = min(hop_length, samples.shape[-1]) / rate
        scale = plot.Scale(0 if center else n_fft // 2 / rate, step, rate / n_fft)
        title = f"{file.name}: n_fft {n_fft}, hop {hop_length}, {window} window"
        writers[picture] = lambda stream: plot.draw(spectra, scale, title, stream, picture.suffix)
    write_outputs(writers)
    for path in writers:
        typer.echo(f"wrote {typer.format_filename(path)}")
    if not writers:
        typer.echo("Nothing was saved: pass -o FILE.npy or --plot FILE.png.", err=True)
