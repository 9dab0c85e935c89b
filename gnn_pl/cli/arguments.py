"""The command line before Hydra reads it: its overrides, with names kept as they were typed."""

import re
from collections.abc import Sequence

# Their values are names of files, columns or labels, whatever they look like.
_NAMES = re.compile(
    r"run|runs|input|output|keep|positive|structure|resume|data_dir|cache_dir|hydra\.(run|sweep)\.dir"
    r"|interpret\.embeddings|logger\.(name|group|project|entity|tags)"
    r"|data\.(path|test_path|target|text|smiles|categorical|numeric|ignore|group|verbatim|sheet"
    r"|missing|not_missing|weight|time|unlabelled_path|kinds\..+)"
)
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_PIECE = re.compile(rf"(?:^|(?<=[][{{,: ]))(?:{_QUOTED})|.", re.DOTALL)
# What Hydra's grammar takes without quotes.
_BARE = re.compile(r"(?:[\w/\-+.$%*@?|: \\]|(?<=\\)[][(){}=,]|\$\{[^}]+\})*", re.ASCII)
_CALL = r"(choice|range|interval|tag|sort|shuffle|glob|int|str|bool|float)\(.*\)"
_HYDRAS_OWN = re.compile(rf"{_CALL}|\{{.*\}}|{_QUOTED}", re.DOTALL)
_KEYWORD = re.compile(r"null|.*\$\{.*\}.*|.*\\[][(){}=, ].*", re.IGNORECASE)


def as_typed(argument: str) -> str:
    r"""An argument with the quotes that Hydra needs to leave its names alone.

    >>> for argument in ("data.target=Größe (cm)", "data.ignore=[año,b]", "data.sheet=2024.10"):
    ...     print(as_typed(argument))
    data.target='Größe (cm)'
    data.ignore=['año','b']
    data.sheet='2024.10'
    >>> as_typed("seed=0,1"), as_typed("data.path=a.csv,b.csv"), as_typed("data.group=null")
    ('seed=0,1', "data.path='a.csv','b.csv'", 'data.group=null')
    """
    key, equals, value = argument.partition("=")
    if not equals or key.startswith("-") or _HYDRAS_OWN.fullmatch(value):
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
    return item if bare or _HYDRAS_OWN.fullmatch(item) else quoted(item)


def _items(text: str) -> list[str]:
    """The parts between the commas that are outside quotes and brackets."""
    items, depth = [""], 0
    for piece in _PIECE.findall(text):
        depth += (piece in ("[", "{")) - (piece in ("]", "}"))
        if piece == "," and depth <= 0:
            items.append("")
        else:
            items[-1] += piece
    return [item.strip() for item in items] if text.strip() else []


def quoted(text: str) -> str:
    """Hydra takes backslashes as they are, except before a quotation mark."""
    return "'" + re.sub(r"(\\*)('|$)", lambda m: 2 * m[1] + (m[2] and "\\'"), text) + "'"


def unquoted(value: str) -> str | None:
    """The opposite of `quoted`, or `None` for anything but one text in quotes."""
    if not re.fullmatch(_QUOTED, value):
        return None
    ends = rf"((?:\\\\)*)(?:\\({value[0]})|$)"
    return re.sub(ends, lambda m: m[1][::2] + (m[2] or ""), value[1:-1])


def overrides(arguments: Sequence[str]) -> list[str]:
    return [a for a in arguments if ("=" in a or a.startswith("~")) and not a.startswith("-")]


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~").partition("@")[0]


def typed_keys(arguments: Sequence[str]) -> list[str]:
    keys = map(key_of, overrides(arguments))
    return [key for key in keys if not key.startswith(("hydra.", "hydra/"))]


def with_later_keys(arguments: Sequence[str]) -> list[str]:
    """Let a sweep set keys that only its jobs' models have. Each job still checks its own.

    Hydra first composes the config without the sweep's choices, and would refuse them there.

    >>> with_later_keys(["experiment=bsnn_text", "model.head_width=50", "seed=0"])
    ['experiment=bsnn_text', '++model.head_width=50', 'seed=0']
    """
    chosen = [o.partition("=") for o in overrides(arguments)]
    swept = ("model", "search", "rule", "data", "contender")
    if not any(key == "experiment" or (key in swept and "," in value) for key, _, value in chosen):
        # These are keys of bundles, which the job may yet choose.
        later = "search.connections", "search.field_size", "search.relevance"
        if "search" in (key for key, _, _ in chosen):
            return list(arguments)
        return ["++" + a if a.partition("=")[0] in later else a for a in arguments]
    return ["++" + a if re.match(r"(model|search|rule|data)\.\w+=", a) else a for a in arguments]


def with_overrides(
    arguments: Sequence[str], last: Sequence[str], first: Sequence[str] = ()
) -> list[str]:
    """Hydra wants all overrides side by side, wherever its flags are."""
    own = overrides(arguments)
    return [*first, *own, *last, *(a for a in arguments if a not in own)]
