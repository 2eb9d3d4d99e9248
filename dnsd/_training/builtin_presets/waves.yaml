# Neural sheaf propagation, for labels that follow from the graph.
format: 1
model: NSPModel
stalks: 4
layers: 3
options:
  dropout: 0.3
epochs: 150
patience: 50
normalize: auto
metric: auto
sparse: true
