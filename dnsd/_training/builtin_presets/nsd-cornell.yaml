# Neural Sheaf Diffusion on the faulty cornell of 2020, as in the scripts of Bodnar et al. (2022).
format: 1
model: DiscreteDiagSheafDiffusion
hidden: 64
stalks: 4
layers: 2
options:
  add_lp: true
  dropout: 0.7
  input_dropout: 0.2
epochs: 500
lr: 0.02
weight_decay: 6.9148e-4
sheaf_decay: 3.1764e-4
metric: loss
schedule: constant
patience: 200
clip: 0
normalize: rows
sparse: true
