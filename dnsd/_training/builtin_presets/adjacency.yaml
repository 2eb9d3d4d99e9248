# A sheaf adjacency whose maps come from an MLP, for labels that follow from the graph.
format: 1
model: SheafAdjModel
stalks: 4
layers: 3
options:
  dropout: 0.3
epochs: 150
patience: 50
normalize: auto
metric: auto
sparse: true
