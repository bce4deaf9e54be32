"""Conversion between the image layouts NCHW, NHWC and NC1HWC0."""
