"""What `dynops stft` can compute. Apart from the rest, so that `--help` imports no operator."""

import enum


class Kind(enum.StrEnum):
    complex = "complex"
    magnitude = "magnitude"
    power = "power"
    log_mel = "log-mel"
