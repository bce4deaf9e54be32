"""The built-in operators, one folder each, and the FFT core that the audio ones share."""
