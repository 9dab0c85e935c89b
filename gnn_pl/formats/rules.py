"""The rules by which data is read, split and modelled, and the revision that introduced each.

A stored model must go on reading files as it did when it was trained, and a resumed run must get
the same rows again. So each file stores a revision number, which `Rules.of_revision` turns into
explicit settings as the file loads. Code asks for one of those settings, never for the number.

To change a rule, raise `REVISION` and add a field here that is true from that revision on.
"""

from dataclasses import dataclass, field, fields
from typing import Any, Self

REVISION = 4  # Release 0.1 has revision 1, and release 0.2 has revision 3.


def _since(revision: int) -> Any:
    """Declare a rule that is off before this revision, and on from then."""
    return field(default=True, metadata={"since": revision})


@dataclass(frozen=True)
class Rules:
    """Which rules apply to one run or model. `Rules()` gives today's.

    Attributes:
        revision: The number that files store for this set of rules.

    >>> Rules.of_revision(3).mends_by_default, Rules().mends_by_default
    (False, True)
    """

    revision: int = REVISION

    # Finding a table's rows.
    # The header is the row that differs from the data, not the row with the most expected names.
    finds_header_by_shape: bool = _since(2)
    # Leading comments, rows of units under the header, and copies of the header are skipped.
    skips_non_data_rows: bool = _since(2)
    # So are long preambles, and a row that holds the unit of just one column.
    skips_long_preambles: bool = _since(4)
    # Closing rows such as "Mean" are dropped if their numbers match. Before, only a "Total" was.
    verifies_summary_rows: bool = _since(2)
    # The label of a closing total may be in any column, not only in the first that is filled.
    finds_totals_in_any_column: bool = _since(3)
    # Subtotals within a table are dropped.
    drops_subtotals: bool = _since(4)
    # In a CSV file of one column, a line of `""` is a row with a missing value.
    keeps_quoted_empty_rows: bool = _since(2)
    # A workbook's cell that is merged down a column gives its value to each of those rows.
    fills_merged_cells: bool = _since(2)
    # A folder of Parquet files has the columns of all files, not only those of the first.
    merges_parquet_schemas: bool = _since(4)

    # Reading cells.
    # Mixed currencies, percentages among plain numbers, and lists such as "1,2" are refused.
    refuses_ambiguous_numbers: bool = _since(2)
    # Numbers may have a unit, such as kg. A unit or currency must match that of the training file.
    reads_units: bool = _since(4)
    # The digits of other scripts are read as ASCII digits.
    reads_unicode_digits: bool = _since(4)
    # Time zones are read the same on every machine, and GMT+9 is ahead of UTC.
    reads_time_zones: bool = _since(2)
    # Dates such as 21/03/30 are refused if they may start with the year.
    refuses_ambiguous_years: bool = _since(2)

    # Choosing the kind of a column or task.
    # A lone letter such as F means "no" only beside its own counterpart, T.
    pairs_flag_letters: bool = _since(2)
    # Times of day are a kind of column.
    detects_times_of_day: bool = _since(2)
    # Months such as "1939, May" are dates.
    detects_month_dates: bool = _since(4)
    # Numbers among codes are categories, and row numbers are identifiers even if some are skipped.
    detects_numeric_codes: bool = _since(2)
    # A target of many consecutive integers may be a count, and so a regression target.
    detects_count_targets: bool = _since(2)
    # A sparse matrix holds counts only if its values are non-negative integers.
    detects_sparse_measurements: bool = _since(2)
    # Nor does it hold counts if it looks like a table with one-hot columns.
    detects_sparse_tables: bool = _since(4)
    # The structures of an SD or SMILES file are molecules without `data.smiles`.
    detects_molecule_files: bool = _since(3)

    # Encoding columns.
    # A few extreme outliers get the mean and an indicator input.
    marks_outliers: bool = _since(2)
    # That indicator is -1, not 1, for an outlier on the low side.
    signs_outlier_marks: bool = _since(4)
    # A category may have more than 200 levels, as sparse inputs.
    keeps_many_levels: bool = _since(4)
    # Dates get a sine and a cosine for the day, the week and the year.
    encodes_date_cycles: bool = _since(3)
    # Text may be in any script, and keeps its stop words. Before, it was English without them.
    reads_any_script: bool = _since(2)
    # Pairs of adjacent words are counted too.
    counts_word_pairs: bool = _since(3)
    # A molecule is described without its counter-ions, and neutral if possible.
    strips_salts: bool = _since(3)
    # The main part of a salt is the one with the most heavy atoms, not the most atoms.
    sizes_parts_by_heavy_atoms: bool = _since(4)
    # Molecules get descriptors that tell stereoisomers apart.
    describes_stereochemistry: bool = _since(4)
    # Fragments get readable names, and the training molecules' fingerprints are kept.
    names_fragments: bool = _since(3)
    # A model stores no word, fragment, class name or exact statistic that reveals a few rows.
    hides_rare_values: bool = _since(4)

    # Choosing and splitting rows.
    # Groups of unequal size are split so that each part gets its share of rows, not of groups.
    balances_group_sizes: bool = _since(2)
    # A long table is sampled, and its other rows are streamed during training.
    samples_long_tables: bool = _since(3)
    # Rows without a target help to fit the preprocessor and the structure.
    keeps_unlabelled_rows: bool = _since(3)
    # That is, unless all of their inputs are missing too.
    drops_rows_without_values: bool = _since(4)
    # Of the columns, they help to fit only those with parts, such as a text's words.
    fits_plain_columns_on_labelled_rows: bool = _since(4)
    # Copies of a row, and rows with the same identifier, stay on one side of every split.
    keeps_copies_together: bool = _since(4)
    # Rows with a molecule that RDKit rejects are left out, and test rows have sample weights too.
    filters_and_weights_all_splits: bool = _since(4)

    # Training.
    # The screen drops inputs only if that improves the validation loss by more than chance.
    screen_needs_clear_gain: bool = _since(2)
    # On a table with far more columns than rows, any gain is enough for the screen.
    screen_trusts_wide_tables: bool = _since(3)
    # Networks on a user's own data get curves and a link function, and train for longer.
    adapts_to_tables: bool = _since(3)
    # On text, each unit of a BSNN starts as the mean of its sources.
    starts_units_as_topics: bool = _since(3)
    # The narrow layers of a BSNN have a leaky ReLU.
    leaks_in_narrow_layers: bool = _since(4)
    # A method may put a mender in front of its network without being asked.
    mends_by_default: bool = _since(4)
    # Under Muon, a network chooses its hidden matrices, and the rates of its parts.
    muon_asks_network: bool = _since(4)
    # On a table, the additive network trains with Muon, for fewer steps, and stops early.
    trains_tables_briefly: bool = _since(4)
    # On a table, the default batch size divides the rows about equally.
    equalizes_batches: bool = _since(4)
    # On any data, a last training batch that is under half full takes rows from the one before.
    evens_last_batches: bool = _since(4)
    # Probabilities are calibrated on validation rows.
    calibrates: bool = _since(2)

    # Predicting and scoring.
    # A molecule that RDKit rejects gets no prediction, and is not scored.
    skips_rejected_molecules: bool = _since(3)
    # A numeric target such as -999, which looks like a code for a missing value, is refused.
    refuses_missing_codes: bool = _since(4)
    # Images with more than 8 bits a pixel are all read on one scale.
    shares_pixel_scale: bool = _since(4)

    @classmethod
    def of_revision(cls, revision: int) -> Self:
        """Give the rules that a file with this revision number was made under."""
        since = {rule.name: rule.metadata["since"] for rule in fields(cls) if rule.metadata}
        return cls(revision, **{name: revision >= first for name, first in since.items()})


CURRENT_RULES = Rules()
