"""The FFT core, which the operators on frames share: frames in, spectra out.

On both devices it is a mixed-radix Cooley-Tukey FFT, with Bluestein's convolution for awkward
lengths. A real frame of even length is *packed*: pairs of samples pass as complex numbers through
an FFT of half the length, and post-processing then gives the real frame's bins.

Filters use the *right-angle* transform instead. Its n points are twisted by a quarter turn before
the FFT, so that bin k has the frequency (k - 1/4) / n. What then wraps round in a convolution is
multiplied by i. So 2n real samples can go in with their second half as the imaginary parts, and
their spectrum needs no post-processing.
"""
