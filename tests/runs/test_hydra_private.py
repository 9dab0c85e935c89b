"""The private names of Hydra's that we use still exist, and take what we give them."""

import ast
import inspect
import re
import sys

import pytest
from hydra._internal import utils
from hydra._internal.config_loader_impl import ConfigLoaderImpl

from gnn_pl.cli.arguments import argument_parser
from gnn_pl.runs import hydra_private

ARGUMENTS = {
    ConfigLoaderImpl: ["config_search_path"],
    utils.create_config_search_path: ["search_path_dir"],
    utils._run_hydra: ["args", "args_parser", "task_function", "config_path", "config_name"],
}
LEFT_OUT = "--experimental-rerun"  # It loads a pickle.


def test_each_private_name_has_the_arguments_that_we_pass():
    imports = ast.walk(ast.parse(inspect.getsource(hydra_private)))
    private = [n for n in imports if isinstance(n, ast.ImportFrom) and "._" in n.module]
    assert {a.name for n in private for a in n.names} == {used.__name__ for used in ARGUMENTS}
    for used, names in ARGUMENTS.items():
        arguments = inspect.signature(used).parameters.values()
        assert [a.name for a in arguments if a.default is a.empty] == names


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="Hydra's parser cannot be built there")
def test_our_parser_has_every_flag_of_hydras():
    def flags(parser):
        return {
            flag: (a.dest, a.nargs, a.const) for a in parser._actions for flag in a.option_strings
        }

    expected = flags(utils.get_args_parser())
    del expected[LEFT_OUT]
    assert flags(argument_parser()) == expected


def test_hydra_reads_no_argument_that_our_parser_lacks():
    read = set(re.findall(r"\bargs\.(\w+)", inspect.getsource(utils._run_hydra)))
    assert "overrides" in read
    assert read <= vars(argument_parser().parse_args([])).keys()
