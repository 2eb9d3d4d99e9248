graphs: G5
layers: 1
epochs: 2
seeds: 2
