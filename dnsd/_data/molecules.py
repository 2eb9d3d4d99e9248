"""A table of molecules, written as SMILES. Atoms become nodes, and bonds edges."""

from __future__ import annotations

import array
import dataclasses
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .arrays import Request
from .builder import Builder, RowIds
from .cells import as_cells
from .column import CodedColumn, Column
from .dataset import Dataset, Edges
from .drawn_splits import joined_groups, repeat_groups
from .files import Place, listed, reading
from .formats import ending_of, open_table
from .node_table import with_header
from .options import GraphSource, ReadOptions
from .table import Table, is_position
from .text_file import read_text

if TYPE_CHECKING:
    from rdkit import Chem

Properties = dict[str, Callable[[Any], object]]
# Each is a category.
ATOM: Properties = {
    "element": lambda atom: atom.GetSymbol(),
    "neighbours": lambda atom: atom.GetDegree(),
    "hydrogens": lambda atom: atom.GetTotalNumHs(),
    "charge": lambda atom: atom.GetFormalCharge(),
    "hybridisation": lambda atom: atom.GetHybridization(),
    "aromatic": lambda atom: atom.GetIsAromatic(),
    "in a ring": lambda atom: atom.IsInRing(),
}
BOND: Properties = {
    "bond": lambda bond: bond.GetBondType(),
    "conjugated": lambda bond: bond.GetIsConjugated(),
    "in a ring": lambda bond: bond.IsInRing(),
}


def read_molecules(source: GraphSource, smiles_column: str, request: Request) -> Dataset:
    """The other columns are no features: in published tables some are worked out from the label."""
    builder, options = Builder(request), request.options
    if options.learns_edges:
        raise ValueError("this --task learns the edges of one graph, not of molecules")
    table = _open_molecules(source, smiles_column, options)
    position = table.position(smiles_column)
    _check_spaces(table, position)

    molecules = _Molecules()
    is_valid = np.array([molecules.add(smiles) for smiles in table.text(position).to_pylist()])
    invalid = int((~is_valid).sum())
    if not options.skip_invalid or not is_valid.any():
        how_many = f"{invalid:,} of the {len(table):,} rows do not"
        problem = f"does not parse as SMILES; {how_many}, and --skip-invalid drops them"
        table.refuse(~is_valid, problem, position)
    builder.counts["molecules that do not parse skipped"] = invalid
    table = table.only(is_valid)

    key = table.position(options.id) if options.id else position
    builder.notes.append(f"{table.format}; SMILES: {table.names[position]}")
    builder.record(smiles=table.names[position])
    used = builder.add_labels(table, {position, key, *builder.add_groups(table)})
    unused = [k for k in table.used if k not in used and not table.is_index(k)]
    builder.notes += listed("columns not used", table.names_of(unused))

    builder.add_features(molecules.atoms.as_table(table.place), ())
    bond_features = builder.edge_features(molecules.bonds.as_table(table.place), range(len(BOND)))
    edges = Edges(molecules.ends(), attr=bond_features)
    row_of_input = np.where(is_valid, is_valid.cumsum() - 1, -1) if invalid else None
    graph_of_node = np.repeat(np.arange(len(table)), molecules.sizes)
    rows = RowIds.of(table, key, row_of_input)
    dataset = builder.dataset(table.place, edges, [""] * len(graph_of_node), rows, graph_of_node)
    if (repeats := repeat_groups(molecules.identities)) is not None:
        dataset.groups = (
            repeats if builder.groups is None else joined_groups(builder.groups, repeats)
        )
    return dataset


def _parsed(smiles: str) -> Chem.Mol | None:
    """The molecule, or None if the text is none. What follows a space is its name."""
    try:
        from rdkit import Chem, rdBase
    except ImportError as error:
        advice = 'pip install ".[smiles]" in the source of dnsd'
        raise ValueError(f"--smiles needs RDKit: {advice}") from error
    with rdBase.BlockLogs():
        molecule = Chem.MolFromSmiles(smiles)
    return molecule if molecule is not None and molecule.GetNumAtoms() else None


def _open_molecules(source: GraphSource, smiles_column: str, options: ReadOptions) -> Table:
    """The table under its header. A first row whose SMILES parses is no header."""
    if isinstance(source, Path) and (table := _read_smi(source)) is not None:
        return table
    table = open_table(source, "molecules", options)
    if table.header is None and is_position(smiles_column):
        first_cell = table.cell(0, table.position(smiles_column))
        if _parsed(first_cell) is not None:
            return table.uncommented("#", lambda row: False)
    return with_header(
        table, [name for name in (smiles_column, options.id, *options.label) if name]
    )


def _read_smi(path: Path) -> Table | None:
    """A `.smi` file with a SMILES and then a name in each line, and no header; None for any other.
    Where all lines have the same number of words, each word is a cell."""
    if ending_of(path) not in (".smi", ".smiles"):
        return None
    with reading(path, "a file of SMILES"):
        numbered = enumerate(read_text(path).splitlines(), 1)
    lines = {k: line.strip() for k, line in numbered if line.strip() and not line.startswith("#")}
    if not lines or _parsed(next(iter(lines.values())).split()[0]) is None:
        return None
    separator = "\t" if all("\t" in line for line in lines.values()) else None
    rows = [line.split(separator) for line in lines.values()]
    if len(set(map(len, rows))) > 1:
        rows = [[*line.split(maxsplit=1), ""][:2] for line in lines.values()]
    columns = [
        Column(as_cells(cell.strip() for cell in cells)) for cells in zip(*rows, strict=True)
    ]
    header = ["smiles", *(str(number) for number in range(2, len(columns) + 1))]
    table = Table.of(path, "space-separated", columns, header)
    return dataclasses.replace(table, lines=np.array(list(lines)))


def _check_spaces(table: Table, position: int) -> None:
    """RDKit ends a SMILES at a space. Refuses one that is a molecule without its spaces too."""
    spaced = {
        row: words
        for row, words in enumerate(map(str.split, table.text(position).to_pylist()))
        if len(words) > 1 and not words[1].startswith("|")  # extended SMILES go on like that
    }
    is_cut = np.zeros(len(table), dtype=bool)
    for row, words in spaced.items():
        is_cut[row] = _parsed("".join(words)) is not None
    table.refuse(is_cut, "would be cut at its space; remove that, or what follows it", position)
    if spaced:
        where = table.where(min(spaced), position)
        table.warn(f"{where} has a space, and what follows is taken as the molecule's name")


class _Parts:
    """The atoms or the bonds of many molecules. Few of them differ, so each is kept as a number."""

    def __init__(self, properties: Properties) -> None:
        self._properties = properties
        self._kinds: dict[tuple[object, ...], int] = {}
        self._kind_of_part = array.array("i")

    def __len__(self) -> int:
        return len(self._kind_of_part)

    def add(self, part: Chem.Atom | Chem.Bond) -> None:
        kind = tuple([get(part) for get in self._properties.values()])
        self._kind_of_part.append(self._kinds.setdefault(kind, len(self._kinds)))

    def as_table(self, place: Place) -> Table:
        """A row for each part, and a column for each property."""
        columns = []
        for index in range(len(self._properties)):
            names = [f"is {kind[index]}" for kind in self._kinds]  # as stored runs name them
            words, word_of_kind = np.unique(np.array(names, dtype=str), return_inverse=True)
            codes = word_of_kind.astype(np.int16)[np.asarray(self._kind_of_part)]
            columns.append(CodedColumn(words.tolist(), codes))
        return Table.of(place, "SMILES", columns, list(self._properties))


class _Molecules:
    """Takes molecules one at a time, since RDKit's are a hundred times as large as their graphs."""

    def __init__(self) -> None:
        self.atoms = _Parts(ATOM)
        self.bonds = _Parts(BOND)
        self.sizes: list[int] = []
        self.identities: list[bytes] = []  # equal for two spellings of one graph
        self._ends = array.array("q")

    def add(self, smiles: str) -> bool:
        """Returns whether it parses."""
        molecule = _parsed(smiles)
        if molecule is None:
            return False
        from rdkit import Chem

        first_atom = len(self.atoms)
        for index in range(molecule.GetNumAtoms()):
            self.atoms.add(molecule.GetAtomWithIdx(index))
        for index in range(molecule.GetNumBonds()):
            bond = molecule.GetBondWithIdx(index)
            self.bonds.add(bond)
            self._ends.append(first_atom + bond.GetBeginAtomIdx())
            self._ends.append(first_atom + bond.GetEndAtomIdx())
        self.sizes.append(molecule.GetNumAtoms())
        # The features show neither isotopes nor stereochemistry, so those tell no two apart.
        canonical = Chem.MolToSmiles(molecule, isomericSmiles=False)
        self.identities.append(hashlib.sha256(canonical.encode()).digest())
        return True

    def ends(self) -> np.ndarray:
        """The bonds' atoms, [2, bonds]."""
        return np.asarray(self._ends).reshape(-1, 2).T
