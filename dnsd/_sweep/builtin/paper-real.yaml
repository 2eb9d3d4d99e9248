# Table 7 of the DNSD paper.
graphs: [minesweeper, actor, chameleon_filtered, squirrel_filtered, tolokers,
         roman_empire, amazon_ratings, questions, penn94]
models: [dnsd_diag, nsd_diag, mlp, gat, mpnn, nsd_full]
flags: [adj+odd+gate, adj+odd, adj+gate, odd+gate, none]
layers: [2, 4, 8]
seeds: 5
