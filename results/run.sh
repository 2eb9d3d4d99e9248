#!/usr/bin/env bash
# Makes the tables in this folder, in about twelve CPU hours: results/run.sh GRAPHS WORK
# GRAPHS is a folder with the .npz files and the data that tasks.yaml names, and WORK keeps the
# runs. Run it again to resume.
set -euo pipefail
here=$(dirname "$0") graphs=$1 work=$2

sweep() { dnsd sweep "$2" --out "$work/$1" --data "$graphs" "${@:3}"; }
sweep synthetic paper-synthetic --published-depth --graphs G5
sweep synthetic paper-synthetic --published-depth --models dnsd_diag --flags all
sweep seeds paper-synthetic --published-depth --graphs G5 --models dnsd_diag --flags all --set seeds=20
sweep depth paper-depth --models dnsd_diag nsd_diag --seeds 42 43 44
sweep real paper-real --models dnsd_diag --flags all \
  --graphs minesweeper tolokers actor chameleon_filtered squirrel_filtered
sweep presets presets
sweep tasks "$here/tasks.yaml"
sweep families "$here/families.yaml"
for name in synthetic seeds depth real presets tasks families; do
  mkdir -p "$here/$name"
  cp "$work/$name"/{report.md,runs.csv} "$here/$name"
done
cp "$work/synthetic/level.png" "$work/depth/depth.png" "$here"

# Each winner, best.yaml, is shipped in dnsd/_training/builtin_presets.
search() {
  dnsd search "$here/search-$1.yaml" --out "$work/search-$1" --data "$graphs" --trials "$2" --workers 1
  cp "$work/search-$1/search.json" "$here/search-$1.json"
}
search minesweeper 4
search tolokers 6

compare() {
  dnsd compare "$here/compare-$1.yaml" --out "$work/$1" --data "$graphs" --workers 1 "${@:2}"
  mkdir -p "$here/$1"
  cp "$work/$1"/{comparison.md,runs.csv} "$here/$1"
}
compare zoo --trials 5
compare directed --trials 6
compare controls --controls

python "$here/recipes.py" "$graphs" "$work/recipes" > "$here/recipes.csv"
python "$here/paper_graphs.py" "$graphs/community_g5.npz" > "$here/paper_graphs.csv"
