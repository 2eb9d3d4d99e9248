# Neural Sheaf Diffusion with orthogonal maps, with the task's default training.
format: 1
model: DiscreteBundleSheafDiffusion
hidden: 60
stalks: 3
layers: 3
options:
  dropout: 0.3
normalize: auto
metric: auto
sparse: true
