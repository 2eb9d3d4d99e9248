# Neural Sheaf Diffusion on wisconsin, as in the scripts of Bodnar et al. (2022).
format: 1
model: DiscreteBundleSheafDiffusion
hidden: 96
stalks: 3
layers: 2
options:
  add_hp: true
  add_lp: true
  dropout: 0.72765
epochs: 500
lr: 0.02
weight_decay: 6.6857e-4
metric: loss
schedule: constant
patience: 200
clip: 0
normalize: rows
sparse: true
