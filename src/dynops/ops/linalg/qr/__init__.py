"""The QR decomposition."""
