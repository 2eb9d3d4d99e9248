# Which families of sheaf_mpnn earn a place in a time budget. Each takes the place of the model in
# the preset `sheaf`, beside the presets that the budget's other families have.
models:
  - {preset: sheaf}
  - {preset: csnn}
  - {preset: polynomial}
  - {preset: bunn}
  - preset: sheaf
    model:
      - IdentitySheafModel
      - SheafAdjModel
      - NSPModel
      - DirectedNSDModel
      - SheafAttnModel
      - NLSDModel
      - BSNNModel
      - ConnectionLaplacianNSDModel
      - JointDiffusionModel
      - RotationInvariantModel
epochs: 150
patience: 50
graphs:
  - {path: texas, splits: 5}
  - {path: wisconsin, splits: 5}
  - {path: chameleon_filtered, splits: 3}
  - cora
  - minesweeper
