"""The families of the library `sheaf_mpnn` (Borgi, Braithwaite, Severino, Mule, Silvestri and Liò),
with its arguments and checkpoint keys. frame.py, layer.py and sheaves.py hold what they share."""
