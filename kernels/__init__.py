"""The Triton kernels, installed as `dnsd.kernels`. They are private."""
