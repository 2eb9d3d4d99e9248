# Sheaf attention without a skip, for nodes whose neighbours say the most.
format: 1
model: SheafAttnModel
stalks: 4
layers: 3
options:
  dropout: 0.3
epochs: 150
patience: 50
normalize: auto
metric: auto
sparse: true
