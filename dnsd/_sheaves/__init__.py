"""Computes with the sheaves that a recorded pass describes: maps, energies and Laplacians."""
