"""Reading SD files and lists of SMILES as tables."""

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
_BLOCK_ROWS = 2000
_MOLECULE = "MOLECULE"  # The key of the structure. No normalized name has capital letters.
Record = tuple[int, dict[str, str]]  # The record or line number, and the cells by key.


def chemical_format(path: Path) -> str | None:
    """Return "sdf" or "smi" according to the file's suffix, or `None` for any other file."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    return {".sdf": "sdf", ".sd": "sdf", ".smi": "smi", ".smiles": "smi"}.get(suffix)


def is_chemical(request: ReadRequest) -> bool:
    """Tell whether the file is an SD file, or a list of SMILES that is not really a CSV file."""
    if (kind := chemical_format(request.path)) == "smi" and request.options.header is None:
        return not any(set(name) & set(',;"') for name in _smiles_header(request))
    return kind == "sdf"


def chemical_blocks(request: ReadRequest) -> Iterator[Cells]:
    """Yield the file's records in blocks, with each structure as SMILES."""
    if chemical_format(request.path) == "sdf":
        require_extra("chem", "rdkit")
        names, records = _sdf_columns(request), _sdf_records(request)
        records = ((number, c | {_MOLECULE: _smiles(c[_MOLECULE])}) for number, c in records)
    else:
        named = _smiles_header(request)
        names = named or [request.molecule, TITLE]
        records = _smiles_records(request, _keys(names, request), has_header=bool(named))
    header = request.header(names)
    keys = _keys(names, request)
    while block := list(islice(records, _BLOCK_ROWS)):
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


def _smiles_header(request: ReadRequest) -> list[str]:
    """Return the column names of a list of SMILES, or nothing if its first line is no header."""
    first = next(_lines(request), (0, ""))[1]
    names = [name.strip() for name in first.rstrip().split("\t" if "\t" in first else None)]
    for pattern in (re.escape(request.molecule), "smiles", ".*smiles(?![_ ]?\\d).*"):
        for position, name in enumerate(names):
            if re.fullmatch(pattern, name, re.IGNORECASE):
                if not set(name) & set(',;"'):
                    names[position] = request.molecule
                return names
    return []


def _smiles_records(request: ReadRequest, keys: list[str], has_header: bool) -> Iterator[Record]:
    plain = len(keys) <= 2 and keys[0] == _MOLECULE  # The rest of the line is then one cell.
    for number, line in islice(_lines(request), has_header, None):
        # Drop a CXSMILES extension, between bars. The features do not use it.
        line = re.sub(r" \|[^|\s]*\|(?=\s|$)", "", line, count=1)
        tabbed = "\t" in line and (has_header or " " not in line.partition("\t")[0].strip())
        cells = line.split("\t" if tabbed else None, len(keys) - 1)
        if not (tabbed or plain) and len(line.split()) != len(keys):
            raise InputError(
                f"Line {number} of {request.path} has {len(line.split())} cells for {len(keys)} "
                "columns. With spaces between them it is unclear which is which, so use tabs."
            )
        yield number, dict(zip(keys, map(str.strip, cells), strict=False))


def _sdf_columns(request: ReadRequest) -> list[str]:
    """List an SD file's columns. Any record may lack a field, so all records are scanned."""
    names = {normalize_name(name): name for name in (request.molecule, TITLE)}
    with opened(request) as file:
        for found in filter(None, map(_FIELD.match, file)):
            names.setdefault(normalize_name(found[1]), found[1].strip())
    return list(names.values())


def _sdf_records(request: ReadRequest) -> Iterator[Record]:
    """Yield each record's mol block, title and fields."""
    with opened(request) as file:
        for number, lines in enumerate(_split_records(file), 1):
            record = f"Record {number} of {request.path}"
            if (end := next((i for i, v in enumerate(lines) if v[:6] == "M  END"), None)) is None:
                raise InputError(f'{record} has no "M  END". It is cut off.')
            if any(line[:6] == "M  END" for line in lines[end + 1 :]):
                raise InputError(f"{record} has several molecules. Put a line of $$$$ after each.")
            fields, name = dict[str, str](), None
            for line in lines[end + 1 :]:
                if name is None and (found := _FIELD.match(line)):
                    fields[name := normalize_name(found[1])] = ""
                elif name is not None and line.strip():
                    fields[name] = f"{fields[name]} {line}".strip()
                else:
                    name = None
            # A title may be blank, so only the V2000 or V3000 line shows where the block starts.
            counts = (i for i in range(3, end) if lines[i].rstrip().endswith(("V2000", "V3000")))
            block = lines[next(counts, 3) - 3 : end + 1]
            title = {normalize_name(TITLE): block[0].strip()}
            yield number, title | fields | {_MOLECULE: "\n".join(block)}


def _split_records(file: Iterable[str]) -> Iterator[list[str]]:
    lines: list[str] = []
    for line in chain(file, ["$$$$"]):
        if line.startswith("$$$$"):
            yield from [lines] if any(map(str.strip, lines)) else []
            lines = []
        else:
            lines.append(line.rstrip("\r\n"))


def _smiles(block: str) -> str:
    """Convert a mol block to SMILES. An invalid molecule is kept, so its error can be reported."""
    from rdkit import Chem, rdBase

    with rdBase.BlockLogs():
        molecule = Chem.MolFromMolBlock(block) or Chem.MolFromMolBlock(block, sanitize=False)
        return Chem.MolToSmiles(molecule) if molecule else "an unreadable mol block"
