"""Grids and searches of many runs: their configs, engines, stored results and reports."""
