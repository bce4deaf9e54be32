"""A module for each command, and beside them the parts of `stft` and `verify`."""
