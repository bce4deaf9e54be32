"""The FFT core, which the operators on frames share: frames in, spectra out.

On both devices it is a mixed-radix Cooley-Tukey FFT, with Bluestein's convolution for awkward
lengths. A real frame of even length is *packed*: pairs of samples pass as complex numbers through
an FFT of half the length, and post-processing then gives the real frame's bins.
"""
