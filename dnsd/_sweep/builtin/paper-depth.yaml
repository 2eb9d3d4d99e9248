# Figure 2 of the DNSD paper: accuracy against depth.
graphs: G5
models: [dnsd_diag, nsd_diag, mlp, gat, mpnn, nsd_full, dnsd_full]
layers: [2, 4, 6, 8, 10, 12, 14, 16, 18, 20]
seeds: 5
