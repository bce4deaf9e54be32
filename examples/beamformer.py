"""An MVDR beamformer: six microphones in a row pick a talker out of a noise from another side.

The minimum-variance distortionless response passes the talker's direction unchanged, and as
little else as it can. It is written for one frequency, and runs between `stft` and `istft`.
"""

from pathlib import Path

import numpy as np
import soundfile

import dynops

POSITIONS = 0.04 * np.arange(6)  # of the microphones, in metres
SPEED_OF_SOUND = 343  # metres per second
TALKER, INTERFERER = np.radians([20, -40])  # from straight ahead
HISS = 0.1  # each microphone's own noise, relative to the interferer's amplitude
FRAMES = {"n_fft": 512, "hop_length": 128, "window": "hann"}


def mvdr_weights(covariance, steering):
    """Give inv(R) d / (d' inv(R) d), for the noise's covariance R and the steering vector d."""
    factor = np.linalg.cholesky(covariance)
    whitened = dynops.solve_triangular(factor, steering, upper=False)
    unscaled = dynops.solve_triangular(factor.conj().T, whitened, upper=True)
    return unscaled / np.vdot(whitened, whitened).real


@dynops.vectorize(signature="(m,t),(m,s),(m)->(t)", dynamic=("t", "s"))
def beamform(frames, noise, steering):
    """Mix the frames of m microphones into one, with weights learnt from frames of noise alone."""
    covariance = noise @ noise.conj().T  # its scale does not change the weights
    return mvdr_weights(covariance, steering).conj() @ frames


def steering_vectors(angle, frequencies):
    """Give a plane wave's phase factors, with the shape (frequency, microphone)."""
    delays = POSITIONS * np.sin(angle) / SPEED_OF_SOUND
    return np.exp(-2j * np.pi * np.outer(frequencies, delays))


def enhance(recording, noise, sample_rate):
    """Give the talker's signal. The recording and the noise have the shape (microphone, time)."""
    spectra = (dynops.stft(x, **FRAMES).swapaxes(0, 1) for x in (recording, noise))
    steering = steering_vectors(TALKER, np.fft.rfftfreq(FRAMES["n_fft"], 1 / sample_rate))
    return dynops.istft(beamform(*spectra, steering), length=recording.shape[1], **FRAMES)


def arriving(signal, angle, sample_rate):
    """Simulate what the microphones hear of a distant source."""
    steering = steering_vectors(angle, np.fft.rfftfreq(len(signal), 1 / sample_rate))
    return np.fft.irfft(steering.T * np.fft.rfft(signal), len(signal))


def predicted_gain(sample_rate):
    """Give the gain that theory predicts, in dB, from the noise's true covariance."""
    frequencies = np.linspace(0, sample_rate / 2, 1000)
    d, v = (steering_vectors(angle, frequencies) for angle in (TALKER, INTERFERER))
    m, overlap = len(POSITIONS), np.abs((d.conj() * v).sum(axis=1)) ** 2
    remaining = HISS**2 / (m - overlap / (HISS**2 + m))  # by the Sherman-Morrison formula
    return 10 * np.log10((1 + HISS**2) / remaining.mean())


def signal_to_noise(signal, speech):
    return 10 * np.log10(speech.var() / (signal - speech).var())


def main():
    speech, sample_rate = soundfile.read(Path(__file__).with_name("speech.wav"))
    rng, length = np.random.default_rng(0), len(speech)
    noise = arriving(rng.standard_normal(2 * length), INTERFERER, sample_rate)
    noise = speech.std() * (noise + HISS * rng.standard_normal(noise.shape))
    silence, recording = np.split(noise, 2, axis=1)  # the talker starts halfway
    recording += arriving(speech, TALKER, sample_rate)

    before = signal_to_noise(recording[0], speech)
    after = signal_to_noise(enhance(recording, silence, sample_rate), speech)
    print(f"signal-to-noise ratio: {before:.1f} dB at one microphone, {after:.1f} dB in the beam")
    print(f"the gain is {after - before:.1f} dB; theory: {predicted_gain(sample_rate):.1f} dB")


if __name__ == "__main__":
    main()
