"""The FFT on a CPU, as a list of small compiled stages.

`schedule` decides, from the length and the dtype alone, which stages there are. A *bundle* keeps
one frame in each vector lane; a *fold* spreads one frame over the lanes. Both run the same radix
passes, on *points*: a vector of real parts followed by a vector of imaginary parts. A table of
*places* holds the byte offset of each point in its buffer.

To *weigh* is to multiply by a table of weights, such as a window or a chirp. A *granule* is 128
bits of a vector, within which shuffles are cheap.
"""
