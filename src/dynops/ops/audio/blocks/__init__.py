"""Filtering a signal block by block, by overlap-save: what `convolve` and `resample` share.

A block of the signal is transformed, its spectrum is multiplied by the filter's, and it is
transformed back, for a new rate at another length. The ends have wrapped round and are dropped, so
blocks overlap. `fourier/__init__.py` describes the right-angle transform that does this.
"""
