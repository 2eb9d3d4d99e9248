# The older families on the graphs of Platonov et al. (2023), with the files' own splits.
models:
  - {model: gcn, options: &classic {residual: true, norm: [null, layer]}}
  - {model: sage, options: *classic}
  - {model: dnsd_diag, options: {node_mlp: [0, 64], input_skip: [false, true]}}
  - model: [DiscreteDiagSheafDiffusion, DiscreteBundleSheafDiffusion, DiscreteGeneralSheafDiffusion]
    options: {sparse_learner: [false, true], add_lp: [false, true]}
  - model: [DiagSheafDiffusion, BundleSheafDiffusion, GeneralSheafDiffusion]
    layers: 2  # it has none
    options: {int_method: euler, max_t: [2.0, 3.0]}
  - model:
      - DiscreteDiagSheafDiffusionPolynomial
      - DiscreteBundleSheafDiffusionPolynomial
      - DiscreteGeneralSheafDiffusionPolynomial
    options: {poly_layers_K: 2}
  - {model: CSNN, options: {gnn_layers: [0, 1], layer_norm: [false, true]}}
  - {model: BUNNModel, options: {num_gnn: [0, 1], tau: 1.0, max_degree: 4}}
stalks: 3
parts:
  - graphs: [texas, wisconsin, cornell]
    splits: all
    hidden: 60
    layers: [1, 2]
    epochs: 150
    patience: 50
    schedule: constant
    lr: {low: 0.01, high: 0.03, log: true}
    weight_decay: {low: 0.002, high: 0.01, log: true}
    options: {dropout: [0.5, 0.7]}
  - graphs: [chameleon_filtered, squirrel_filtered, actor]
    splits: all
    hidden: 48
    layers: [2, 3]
    epochs: 100
    patience: 25
    schedule: constant
    lr: {low: 0.003, high: 0.02, log: true}
    weight_decay: {low: 0.001, high: 0.01, log: true}
    options: {dropout: [0.5, 0.7]}
  - graphs: [{path: minesweeper, layers: [4, 6]}, {path: tolokers, layers: [2, 3]}]
    splits: 3
    metric: roc_auc
    hidden: 24
    epochs: 150
    patience: null
    schedule: cosine
    lr: {low: 0.01, high: 0.04, log: true}
    weight_decay: 0
    options: {dropout: [0.0, 0.1]}
