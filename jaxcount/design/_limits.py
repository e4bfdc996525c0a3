"""Size limits, checked before anything large is allocated."""

MAX_DESIGN_COLUMNS = 1_000
MAX_DESIGN_CELLS = 250_000_000
#: Of a factor that has no dummies, and of its levels times the other parameters.
MAX_LEVELS, MAX_LEVEL_CELLS = 100_000, 25_000_000
MAX_BATCH_CELLS = 500_000_000
MAX_SPARSE_RESPONSES, MAX_SPARSE_CELLS = 5_000_000, 100_000_000_000


def check_size(description: str, element_count: int) -> None:
    """Refuse a batch of responses, or a simulation, of more than `MAX_BATCH_CELLS` numbers."""
    if element_count > MAX_BATCH_CELLS:
        raise ValueError(
            f"Too large: {description} would hold {element_count:,} numbers, and the limit is "
            f"{MAX_BATCH_CELLS:,}. Split the work into smaller batches."
        )


def check_sparse_size(responses: int, rows: int, stored: int) -> None:
    """Refuse sparse responses whose results would not fit in memory, or that would take days."""
    check_size("the stored values of the responses", stored)
    if responses > MAX_SPARSE_RESPONSES or responses * rows > MAX_SPARSE_CELLS:
        raise ValueError(
            f"Too large: there are {responses:,} sparse responses of {rows:,} values, and the "
            f"limits are {MAX_SPARSE_RESPONSES:,} responses and {MAX_SPARSE_CELLS:,} values in "
            "all. Split the work into smaller batches."
        )


def is_design_allowed(rows: int, columns: int) -> bool:
    return columns <= MAX_DESIGN_COLUMNS and rows * columns <= MAX_DESIGN_CELLS


def check_design_size(description: str, rows: int, columns: int, hint: str = "") -> None:
    """Refuse a design with too many columns or cells."""
    if columns > MAX_DESIGN_COLUMNS:
        raise ValueError(
            f"Too large: {description} needs {columns:,} columns or more, and the limit is "
            f"{MAX_DESIGN_COLUMNS:,}. Leave out identifier columns, or pool rare levels.{hint}"
        )
    if rows * columns > MAX_DESIGN_CELLS:
        raise ValueError(
            f"Too large: {description} needs {rows:,} rows by {columns:,} columns, and the limit "
            f"is {MAX_DESIGN_CELLS:,} cells. Use fewer terms, or merge equal rows and give "
            f"weights=.{hint}"
        )


def check_levels(name: str, levels: int, others: int = 0) -> None:
    """Refuse a factor that is too large even without dummies."""
    if levels > MAX_LEVELS or levels * others > MAX_LEVEL_CELLS:
        raise ValueError(
            f"Too large: the factor {name!r} has {levels:,} levels. The limit is {MAX_LEVELS:,}, "
            f"and {MAX_LEVEL_CELLS:,} for the levels times the other parameters. Leave out "
            "identifier columns, or pool rare levels."
        )
