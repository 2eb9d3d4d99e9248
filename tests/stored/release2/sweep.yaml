graphs:
  - {path: edges.csv, nodes: nodes.csv, label: kind, name: classes}
  - {path: edges.csv, nodes: nodes.csv, label: price, name: values}
  - {path: edges.csv, name: links, task: link}
  - {path: molecules.csv, smiles: smiles, label: size, name: molecules}
  - {path: repeats.csv, smiles: smiles, label: size, name: repeats}
hidden: 4
stalks: 2
layers: 1
epochs: 2
