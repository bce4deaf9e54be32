"""The pipeline from spectra to features that `spectrogram`, `log_mel`, `fbank` and `mfcc` share."""
