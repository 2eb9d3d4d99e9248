# Polynomial sheaf diffusion, with the task's default training.
format: 1
model: DiscreteDiagSheafDiffusionPolynomial
stalks: 4
options:
  dropout: 0.3
  poly_layers_K: 2
normalize: auto
metric: auto
sparse: true
