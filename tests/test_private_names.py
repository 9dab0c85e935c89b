"""Each library's private names are used in one file, and still work as that file expects."""

import ast
import re

import pytest
import torch
from numba.core.errors import NumbaRuntimeError
from torch import nn

from gnn_pl.core.torch_private import HookedModule, tensor_version, uncompiled_name
from gnn_pl.kernels.compiling import kernel
from tests.helpers import ROOT

ALLOWED = {
    "core/torch_private.py": {
        *("_apply", "_load_from_state_dict", "_save_to_state_dict", "_version", "_orig_mod")
    },
    "kernels/compiling.py": {"_nrt"},
    "data/preprocessing/descriptors.py": {"_CIPCode"},
}
TESTED_ELSEWHERE = "lightning/private_api.py", "runs/hydra_private.py"
NAMED_TUPLE = {"_asdict", "_field_defaults", "_fields", "_make", "_replace"}  # These are public.
OF_MODULES = {*dir(nn.Module()), "_orig_mod", "_CIPCode"}
PRIVATE = re.compile(r"_[A-Za-z]\w*(?<!_)")


def private_names(sources):
    """For each source, find the private names that it uses and that none of the sources defines."""
    used, defined = {path: set() for path in sources}, set()
    for path, source in sources.items():
        for node in ast.walk(ast.parse(source)):
            match node:
                case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                    (used[path] if name in OF_MODULES else defined).add(name)
                case ast.Name(id=name, ctx=ast.Store()):
                    defined.add(name)
                case ast.Attribute(attr=name, value=ast.Name(id="self" | "cls"), ctx=ast.Store()):
                    (used[path] if name in OF_MODULES else defined).add(name)
                case ast.Attribute(attr=name) | ast.keyword(arg=str(name)):
                    used[path].add(name)
                case ast.Constant(value=str(text)) if text.strip(".") in OF_MODULES:
                    used[path].add(text.strip("."))
                case ast.Import() | ast.ImportFrom():
                    words = re.findall(r"\w+", ast.unparse(node))
                    used[path].update(words if "gnn_pl" not in words else ())
    ours = (defined - OF_MODULES - {"_version"}) | NAMED_TUPLE
    found = {path: set(filter(PRIVATE.fullmatch, names - ours)) for path, names in used.items()}
    return {path: names for path, names in found.items() if names}


def test_private_names_stay_in_one_file_for_each_library():
    paths = {
        path.relative_to(ROOT / "gnn_pl").as_posix(): path for path in ROOT.glob("gnn_pl/**/*.py")
    }
    sources = {
        name: path.read_text() for name, path in paths.items() if name not in TESTED_ELSEWHERE
    }
    assert private_names(sources) == ALLOWED


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("x._version", "_version"),
        ("from torch._C import Graph", "_C"),
        ("njit(_nrt=False)", "_nrt"),
        ("getattr(layer, '_forward_hooks')", "_forward_hooks"),
        ("class Layer:\n def _apply(self): self._own = self._own", "_apply"),
    ],
)
def test_the_scan_finds_a_new_use(source, name):
    assert private_names({"new.py": source}) == {"new.py": {name}}


def test_torch_calls_each_hook():
    calls = []

    class Layer(HookedModule, nn.Linear):
        def _before_conversion(self, convert):
            return lambda tensor: convert(tensor).zero_()

        def _after_conversion(self):
            calls.append(self.weight.dtype)

        def _after_saving(self, state, prefix):
            state[f"{prefix}extra"] = state.pop(f"{prefix}weight") + 1

        def _before_loading(self, state, prefix):
            return {f"{prefix}weight": state[f"{prefix}extra"]}

        def _after_loading(self, state, prefix):
            calls.append((*state, self.weight.item()))

    model = nn.Sequential(Layer(1, 1, bias=False)).double()
    model.load_state_dict(model.state_dict())
    assert calls == [torch.float64, ("0.extra", 1)]


def test_torch_counts_changes_in_place():
    before = tensor_version(x := torch.ones(2))
    assert tensor_version(x.add_(1)) == before + 1


def test_torch_compile_adds_the_known_level_to_names():
    model = nn.Sequential(torch.compile(nn.Linear(1, 1, bias=False), backend="eager"))
    ((name, _),) = model.named_parameters()
    assert name != uncompiled_name(name) == "0.weight"


@pytest.mark.slow
def test_numba_turns_reference_counting_off():
    """Without its runtime, numba cannot allocate."""
    with pytest.raises(NumbaRuntimeError, match="NRT required"):
        kernel(lambda size: len([0] * size))(3)


def test_rdkit_stores_the_cip_label_under_its_known_name():
    chem = pytest.importorskip("rdkit.Chem")
    assert chem.MolFromSmiles("C[C@H](N)O").GetAtomWithIdx(1).GetProp("_CIPCode") == "R"
