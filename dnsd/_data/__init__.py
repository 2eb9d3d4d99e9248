"""Graphs: generated, and read from files and objects. `load.py` picks the reader."""
