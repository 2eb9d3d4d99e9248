# The DNSD paper's model and protocol, with the few changes that each task makes to them.
format: 1
model: dnsd_diag
