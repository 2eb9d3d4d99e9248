graphs: graph.npz
hidden: 6
stalks: 2
layers: [1, 2]
epochs: 3
lr: {low: 1e-3, high: 0.1, log: true}
