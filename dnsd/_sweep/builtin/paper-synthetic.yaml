# Table 2 of the DNSD paper.
graphs: [G0, G1, G2, G3, G4, G5, G6, G7, G8, G9, G10]
models: [dnsd_diag, nsd_diag, mlp, gat, mpnn, nsd_full, dnsd_full]
flags: [adj+odd+gate, adj+odd, adj+gate, odd+gate, none]
layers: [2, 4, 8, 12, 16]
seeds: 5
