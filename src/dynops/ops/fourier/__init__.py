"""The FFT core: frames in, spectra out, as a list of small compiled stages.

`schedule` decides, from length and dtype alone, which stages there are. `bundle` keeps one frame
in each vector lane; `split` spreads one long frame over the lanes. Both run the same radix passes.
"""
