# The presets of `dnsd train`, each on its graph's own ten splits.
graphs:
  - {path: minesweeper, preset: minesweeper}
  - {path: tolokers, preset: tolokers}
splits: all
