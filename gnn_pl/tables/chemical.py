"""Reading chemists' files as tables: SD files, and lists of SMILES."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from gnn_pl.core.errors import InputError, require_extra
from gnn_pl.tables.cells import Cells
from gnn_pl.tables.delimited import opened
from gnn_pl.tables.request import Request
from gnn_pl.tables.spelling import folded_name

TITLE = "molecule id"
_FIELD = re.compile(r">.*?<(.*)>")
_BLOCK = 2000
Record = tuple[int, dict[str, str]]  # A molecule's number or line, and its cells.


def chemical_format(path: Path) -> str | None:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    return {".sdf": "sdf", ".sd": "sdf", ".smi": "smi", ".smiles": "smi"}.get(suffix)


def has_header(request: Request) -> bool:
    """Whether a list of SMILES names its columns. It is then a table like any other."""
    with opened(request) as file:
        first = next((line for line in file if line.strip() and line[0] != "#"), "")
    return "smiles" in first.lower() or request.molecule.lower() in first.lower().split()


def chemical_blocks(request: Request) -> Iterator[Cells]:
    names, records = [request.molecule, TITLE], _listed(request)
    if chemical_format(request.path) == "sdf":
        require_extra("chem", "rdkit")
        # A field may be missing from any record, so all are looked at first.
        fields = dict.fromkeys(name for _, cells in _stored(request) for name in cells)
        names += [n for n in fields if folded_name(n) not in map(folded_name, names)]
        records = (
            (n, c | {request.molecule: _smiles(c[request.molecule])}) for n, c in _stored(request)
        )
    header = request.header(names)
    while block := list(islice(records, _BLOCK)):
        columns = (
            pa.array([cells.get(name, "") for _, cells in block], pa.string()) for name in names
        )
        lines = np.array([number for number, _ in block])
        yield Cells(header, dict(zip(header.names, columns, strict=True)), lines)


def _listed(request: Request) -> Iterator[Record]:
    with opened(request) as file:
        for number, line in enumerate(file, 1):
            if (words := line.split(maxsplit=1)) and words[0][0] != "#":
                yield number, {request.molecule: words[0], TITLE: "".join(words[1:]).strip()}


def _stored(request: Request) -> Iterator[Record]:
    """Each record's mol block, title and fields."""
    with opened(request) as file:
        for number, lines in enumerate(_records(file), 1):
            if (end := next((i for i, v in enumerate(lines) if v[:6] == "M  END"), None)) is None:
                raise InputError(
                    f'Record {number} of {request.path} has no "M  END". It is cut off.'
                )
            fields, name = dict[str, str](), None
            for line in lines[end + 1 :]:
                if name is None and (found := _FIELD.match(line)):
                    fields[name := found[1].strip()] = ""
                elif name is not None and line.strip():
                    fields[name] = f"{fields[name]} {line}".strip()
                else:
                    name = None
            block = "\n".join(lines[: end + 1])
            yield number, fields | {request.molecule: block, TITLE: lines[0].strip()}


def _records(file: Iterable[str]) -> Iterator[list[str]]:
    lines: list[str] = []
    for line in chain(file, ["$$$$"]):
        if line.startswith("$$$$"):
            yield from [lines] if any(map(str.strip, lines)) else []
            lines = []
        else:
            lines.append(line.rstrip("\r\n"))


def _smiles(block: str) -> str:
    """A molecule that breaks a rule is written as it is, so that its fault can be named later."""
    from rdkit import Chem, rdBase

    with rdBase.BlockLogs():
        molecule = Chem.MolFromMolBlock(block) or Chem.MolFromMolBlock(block, sanitize=False)
        return Chem.MolToSmiles(molecule) if molecule else "an unreadable mol block"
