"""The structure of a group: neurons in a fixed order, each of which reads only earlier ones."""

import numpy as np
from scipy import sparse

from gnn_pl.core.errors import InputError
from gnn_pl.core.structure import Structure, shuffled_block


class GroupStructure(Structure, kind="group"):
    """Has the four blocks of `Structure.mask`: from inputs and neurons, to neurons and outputs."""

    def _validate(self) -> None:
        neurons = self.mask.shape[0] - len(self.outputs)
        if self.mask.shape[1] != len(self.inputs) + neurons:
            raise InputError("The connections do not match the number of inputs and outputs.")
        if sparse.triu(self.blocks["neurons_to_neurons"]).nnz:
            raise InputError("A neuron may read only earlier neurons, but one reads a later one.")

    def _shuffled_blocks(self, random: np.random.Generator) -> dict[str, sparse.csr_array]:
        return {
            name: shuffled_block(block, random, only_earlier=name == "neurons_to_neurons")
            for name, block in self.blocks.items()
        }
