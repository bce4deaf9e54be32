"""The FFT on a GPU: in registers where a frame fits, else in passes through the workspace."""
