"""The structure of an additive network: the fields of columns that each of its members reads."""

from typing import Self

import numpy as np
from scipy import sparse

from gnn_pl.core.inputs import numbered
from gnn_pl.core.structure import Structure, shuffled_block


class TermStructure(Structure, kind="terms"):
    """Has three blocks: from inputs to `columns`, from those to `fields`, and on to `members`."""

    @classmethod
    def from_terms(cls, owners: np.ndarray, fields: np.ndarray, outputs: int) -> Self:
        """Build a structure with numbered inputs and outputs, from what `terms` returns."""
        members, each, size = fields.shape
        columns, terms = int(owners.max()) + 1, np.arange(members * each)
        places = {
            "columns": ((owners, np.arange(len(owners))), (columns, len(owners))),
            "fields": ((terms.repeat(size), fields.ravel()), (len(terms), columns)),
            "members": ((terms // each, terms), (members, len(terms))),
        }
        blocks = {
            name: sparse.csr_array((np.ones(len(pairs[0]), bool), pairs), shape)
            for name, (pairs, shape) in places.items()
        }
        return cls("terms", blocks, numbered("x", len(owners)), numbered("", outputs))

    def terms(self) -> tuple[np.ndarray, np.ndarray]:
        """Give each input's column, `(inputs,)`, and the columns of each field.

        The second array is `(members, fields, field_size)`.
        """
        fields, members = self.blocks["fields"], self.blocks["members"].shape[0]
        owners = self.blocks["columns"].tocsc().indices.astype(np.int64)
        shape = members, fields.shape[0] // members, -1
        return owners, fields.indices.astype(np.int64).reshape(shape)

    def _validate(self) -> None:
        super()._validate()
        self.terms()

    def _shuffled_blocks(self, random: np.random.Generator) -> dict[str, sparse.csr_array]:
        return self.blocks | {"fields": shuffled_block(self.blocks["fields"], random)}
