"""The Triton kernels, installed as `dnsd.kernels`. They are private: use the layers or `dnsd.ops`."""
