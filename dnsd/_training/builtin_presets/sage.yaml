# GraphSAGE with residuals and layer norm, with the task's default training.
format: 1
model: sage
layers: 3
options:
  dropout: 0.2
  norm: layer
  residual: true
metric: auto
sparse: true
