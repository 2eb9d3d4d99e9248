# DNSD for its controls: on G5 the paper's recipe, and on the others the preset that a run without
# settings most often keeps. Nothing is searched.
parts:
  - {graphs: [G5], preset: paper, seeds: 10}
  - {graphs: [minesweeper], preset: deep, splits: all}
  - {graphs: [cora], preset: warm, seeds: 10}
