"""The FFT core: frames in, spectra out, as a list of small compiled stages.

`schedule` decides, from length and dtype alone, which stages there are. `bundle` keeps one frame
in each vector lane; `fold` spreads one frame over the lanes. Both run the same radix passes, on
*points*: a vector of real parts followed by a vector of imaginary parts.
"""
