# The directed model on the two directed graphs of Platonov et al. (2023), with their arcs as they
# are and made symmetric.
graphs:
  - {path: chameleon_filtered_directed, directed: true}
  - {path: chameleon_filtered_directed, name: chameleon_symmetric}
  - {path: squirrel_filtered_directed, directed: true}
  - {path: squirrel_filtered_directed, name: squirrel_symmetric}
models:
  - {model: DirectedNSDModel, options: {alpha: [0.0, 0.5, 1.0], jknet: [false, true], input_dropout: 0.5}}
  - {model: gcn, options: {residual: [false, true], dropout: [0.5, 0.7]}}
splits: all
hidden: 48
stalks: 3
layers: [2, 3]
epochs: 100
patience: 25
schedule: constant
sparse: true
lr: {low: 0.003, high: 0.02, log: true}
weight_decay: {low: 0.0001, high: 0.01, log: true}
