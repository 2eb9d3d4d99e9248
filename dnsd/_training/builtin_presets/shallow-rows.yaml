# As `shallow`, with two layers, on word counts that are divided by their sums.
format: 1
model: dnsd_diag
hidden: 64
stalks: 4
layers: 2
options:
  dropout: 0.5
  input_dropout: 0.2
  node_mlp: 64
epochs: 200
lr: 0.02
weight_decay: 0.002
schedule: constant
patience: 100
normalize: auto
metric: auto
sparse: true
