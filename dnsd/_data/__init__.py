"""Graphs: generated, and read from files."""
