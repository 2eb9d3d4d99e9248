# Maps from products of features, with few weights, for few labels. It holds a map for each edge.
format: 1
model: RotationInvariantModel
stalks: 4
layers: 3
options:
  dropout: 0.3
epochs: 150
patience: 50
normalize: auto
metric: auto
sparse: true
