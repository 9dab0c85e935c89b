"""Parsing the command line, and preparing its overrides for Hydra."""

import re
from argparse import ArgumentParser
from collections.abc import Sequence
from functools import partial

import hydra

from gnn_pl.runs.config import read_file

# The values of these keys are names of files, columns or labels, whatever they look like.
_NAMES = re.compile(
    r"run|runs|input|output|keep|positive|structure|resume|data_dir|cache_dir|hydra\.(run|sweep)\.dir"
    r"|interpret\.embeddings|logger\.(name|group|project|entity|tags)"
    r"|data\.(path|test_path|target|text|smiles|categorical|numeric|ignore|group|verbatim|sheet"
    r"|missing|not_missing|weight|time|unlabelled_path|kinds\..+)"
)
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_TOKEN = re.compile(rf"(?:^|(?<=[][{{,: ]))(?:{_QUOTED})|.", re.DOTALL)
# What Hydra's grammar takes without quotes.
_BARE = re.compile(r"(?:[\w/\-+.$%*@?|: \\]|(?<=\\)[][(){}=,]|\$\{[^}]+\})*", re.ASCII)
_CALL = r"(choice|range|interval|tag|sort|shuffle|glob|int|str|bool|float)\(.*\)"
_HYDRA_SYNTAX = re.compile(rf"{_CALL}|\{{.*\}}|{_QUOTED}", re.DOTALL)
_KEYWORD = re.compile(r"null|.*\$\{.*\}.*|.*\\[][(){}=, ].*", re.IGNORECASE)


def argument_parser() -> ArgumentParser:
    """Build a parser of Hydra's flags and overrides."""
    parser = ArgumentParser(add_help=False)
    add, flag = parser.add_argument, partial(parser.add_argument, action="store_true")
    add("overrides", nargs="*", help="Choices and settings, as key=value")
    flag("--help", "-h", help="List the settings")
    flag("--hydra-help", help="Show Hydra's help")
    add("--version", action="version", version=f"Hydra {hydra.__version__}")
    flag("--run", "-r", help="Run one job")
    flag("--multirun", "-m", help="Run a job for each combination of the listed values")
    add("--cfg", "-c", choices=["job", "hydra", "all"], help="Show the config, and do not run")
    flag("--resolve", help="With --cfg, resolve the interpolations")
    add("--package", "-p", help="With --cfg, show only this part of the config")
    add("--config-dir", "-cd", help="Also look for configs in this folder")
    add("--config-path", "-cp", help="Look for configs only in this folder")
    add("--config-name", "-cn", help="Start from another config")
    add("--info", "-i", nargs="?", const="all", help="Show how Hydra composes the config")
    flag("--shell-completion", "-sc", help="Install or uninstall shell completion")
    return parser


def as_typed(argument: str) -> str:
    r"""Add the quotes that Hydra needs to read a file or column name exactly as it was typed.

    >>> for argument in ("data.target=Größe (cm)", "data.ignore=[año,b]", "data.sheet=2024.10"):
    ...     print(as_typed(argument))
    data.target='Größe (cm)'
    data.ignore=['año','b']
    data.sheet='2024.10'
    >>> as_typed("seed=0,1"), as_typed("data.path=a.csv,b.csv"), as_typed("data.group=null")
    ('seed=0,1', "data.path='a.csv','b.csv'", 'data.group=null')
    """
    key, equals, value = argument.partition("=")
    if not equals or _HYDRA_SYNTAX.fullmatch(value):
        return argument
    if key == "resume" and value.lower() in ("true", "false"):
        return argument
    is_name, items = bool(_NAMES.fullmatch(key_of(argument))), _items(value)
    # Commas make a sweep, unless some part between them could only be a piece of a name.
    if not all(item[:1] in "'\"[" or _BARE.fullmatch(item) for item in items) or "\\," in value:
        items = [value]
    return f"{key}={','.join(_item_as_typed(item, is_name) for item in items)}"


def _item_as_typed(item: str, is_name: bool) -> str:
    if item.startswith("[") and item.endswith("]"):
        return f"[{','.join(_item_as_typed(inner, is_name) for inner in _items(item[1:-1]))}]"
    bare = _BARE.fullmatch(item) and (not is_name or _KEYWORD.fullmatch(item))
    return item if bare or _HYDRA_SYNTAX.fullmatch(item) else quoted(item)


def _items(text: str) -> list[str]:
    """Split the text at the commas that are outside quotes and brackets."""
    items, depth = [""], 0
    for token in _TOKEN.findall(text):
        depth += (token in ("[", "{")) - (token in ("]", "}"))
        if token == "," and depth <= 0:
            items.append("")
        else:
            items[-1] += token
    return [item.strip() for item in items] if text.strip() else []


def quoted(text: str) -> str:
    """Quote a text for Hydra, which keeps backslashes unless they precede a quotation mark."""
    return "'" + re.sub(r"(\\*)('|$)", lambda m: 2 * m[1] + (m[2] and "\\'"), text) + "'"


def unquoted(value: str) -> str | None:
    """Undo `quoted`. Returns `None` for anything but one text in quotes."""
    if not re.fullmatch(_QUOTED, value):
        return None
    ends = rf"((?:\\\\)*)(?:\\({value[0]})|$)"
    return re.sub(ends, lambda m: m[1][::2] + (m[2] or ""), value[1:-1])


def key_of(override: str) -> str:
    """Return an override's key, without its prefix or package."""
    return override.partition("=")[0].lstrip("+~").partition("@")[0]


def allow_job_keys(overrides: Sequence[str]) -> list[str]:
    """Add `++` to the keys that only a job's config will have. Each job still checks its own.

    Hydra first composes the config without a sweep's choices and without the default search, and
    would refuse such keys there.

    >>> allow_job_keys(["experiment=bsnn_text", "model.head_width=50", "seed=0"])
    ['experiment=bsnn_text', '++model.head_width=50', 'seed=0']
    """
    chosen = dict(override.partition("=")[::2] for override in overrides)
    groups = ("model", "search", "rule", "data", "contender")
    if "experiment" in chosen or any("," in chosen.get(group, "") for group in groups):
        return [
            "++" + o if re.match(r"(model|search|rule|data)\.\w+=", o) else o for o in overrides
        ]
    searches = () if "search" in chosen else read_file("default_search")
    keys = {f"search.{key}" for entry in searches for key in read_file(f"search/{entry['search']}")}
    return ["++" + o if o.partition("=")[0] in keys else o for o in overrides]
