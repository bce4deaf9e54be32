"""The conversion of signals to another sample rate."""
