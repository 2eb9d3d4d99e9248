# Neural Sheaf Diffusion on texas, as in the scripts of Bodnar et al. (2022).
format: 1
model: DiscreteBundleSheafDiffusion
hidden: 60
stalks: 3
layers: 4
options:
  dropout: 0.7
  sparse_learner: true
epochs: 1500
lr: 0.02
weight_decay: 5.0e-3
metric: loss
schedule: constant
patience: 200
clip: 0
normalize: rows
sparse: true
