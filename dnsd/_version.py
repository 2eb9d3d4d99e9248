"""The version, where the command can read it without importing torch."""

__version__ = "0.3.0"
