"""Reading chemists' files as tables: SD files, and lists of SMILES."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from gnn_pl.core.errors import InputError, require_extra
from gnn_pl.data.io.cells import Cells
from gnn_pl.data.io.delimited import opened
from gnn_pl.data.io.options import normalize_name
from gnn_pl.data.io.read_request import ReadRequest

TITLE = "molecule id"
_FIELD = re.compile(r">.*?<(.*)>")
_BLOCK = 2000
_MOLECULE = "MOLECULE"  # No name folds to this.
Record = tuple[int, dict[str, str]]  # A molecule's number or line, and its cells by `_keys`.


def chemical_format(path: Path) -> str | None:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    return {".sdf": "sdf", ".sd": "sdf", ".smi": "smi", ".smiles": "smi"}.get(suffix)


def is_delimited(request: ReadRequest) -> bool:
    """Whether a list of SMILES is really a CSV file, and so a table like any other."""
    return any(set(name) & set(',;"') for name in _named(request))


def chemical_blocks(request: ReadRequest) -> Iterator[Cells]:
    if chemical_format(request.path) == "sdf":
        require_extra("chem", "rdkit")
        names, records = _fields(request), _stored(request)
        records = ((number, c | {_MOLECULE: _smiles(c[_MOLECULE])}) for number, c in records)
    else:
        named = _named(request)
        names = named or [request.molecule, TITLE]
        records = _listed(request, _keys(names, request), has_header=bool(named))
    header = request.header(names)
    keys = _keys(names, request)
    while block := list(islice(records, _BLOCK)):
        columns = (pa.array([c.get(key, "") for _, c in block], pa.string()) for key in keys)
        lines = np.array([number for number, _ in block])
        yield Cells(header, dict(zip(header.names, columns, strict=True)), lines)


def _keys(names: list[str], request: ReadRequest) -> list[str]:
    return [_MOLECULE if name == request.molecule else normalize_name(name) for name in names]


def _lines(request: ReadRequest) -> Iterator[tuple[int, str]]:
    with opened(request) as file:
        for number, line in enumerate(file, 1):
            if line.strip()[:1] not in ("", "#"):
                yield number, line.rstrip("\r\n")


def _named(request: ReadRequest) -> list[str]:
    """The columns of a list of SMILES, if its first line names them."""
    first = next(_lines(request), (0, ""))[1]
    names = [name.strip() for name in first.rstrip().split("\t" if "\t" in first else None)]
    for sought in (re.escape(request.molecule), "smiles", ".*smiles(?![_ ]?\\d).*"):
        for place, name in enumerate(names):
            if re.fullmatch(sought, name, re.IGNORECASE):
                plain = not set(name) & set(',;"')
                return [*names[:place], request.molecule if plain else name, *names[place + 1 :]]
    return []


def _listed(request: ReadRequest, keys: list[str], has_header: bool) -> Iterator[Record]:
    plain = len(keys) <= 2 and keys[0] == _MOLECULE  # All that follows it is then one cell.
    for number, line in islice(_lines(request), has_header, None):
        # An extension between bars holds nothing that the features use.
        line = re.sub(r" \|[^|\s]*\|(?=\s|$)", "", line, count=1)
        tabbed = "\t" in line and (has_header or " " not in line.partition("\t")[0].strip())
        cells = line.split("\t" if tabbed else None, len(keys) - 1)
        if not (tabbed or plain) and len(line.split()) != len(keys):
            raise InputError(
                f"Line {number} of {request.path} has {len(line.split())} cells for {len(keys)} "
                "columns. With spaces between them it is unclear which is which, so use tabs."
            )
        yield number, dict(zip(keys, map(str.strip, cells), strict=False))


def _fields(request: ReadRequest) -> list[str]:
    """The columns of an SD file. A field may be missing from any record, so all are looked at."""
    names = {normalize_name(name): name for name in (request.molecule, TITLE)}
    with opened(request) as file:
        for found in filter(None, map(_FIELD.match, file)):
            names.setdefault(normalize_name(found[1]), found[1].strip())
    return list(names.values())


def _stored(request: ReadRequest) -> Iterator[Record]:
    """Each record's mol block, title and fields."""
    with opened(request) as file:
        for number, lines in enumerate(_records(file), 1):
            if (end := next((i for i, v in enumerate(lines) if v[:6] == "M  END"), None)) is None:
                raise InputError(
                    f'Record {number} of {request.path} has no "M  END". It is cut off.'
                )
            if any(line[:6] == "M  END" for line in lines[end + 1 :]):
                raise InputError(
                    f"Record {number} of {request.path} has several molecules. Put a line of $$$$ "
                    "after each."
                )
            fields, name = dict[str, str](), None
            for line in lines[end + 1 :]:
                if name is None and (found := _FIELD.match(line)):
                    fields[name := normalize_name(found[1])] = ""
                elif name is not None and line.strip():
                    fields[name] = f"{fields[name]} {line}".strip()
                else:
                    name = None
            # A title may be blank, so only the line of counts shows where the block starts.
            counts = (i for i in range(3, end) if lines[i].rstrip().endswith(("V2000", "V3000")))
            block = lines[next(counts, 3) - 3 : end + 1]
            yield (
                number,
                {normalize_name(TITLE): block[0].strip()} | fields | {_MOLECULE: "\n".join(block)},
            )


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
