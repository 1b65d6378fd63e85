"""Tables for the terminal. No cell is cut short or wrapped, so that IDs can be copied and piped."""

from collections.abc import Iterable, Sequence

from rich.cells import cell_len

from proxy.observe.console import plain


def print_table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [list(heading), *(["-" if cell is None else plain(cell) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print(
            "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)).rstrip()
        )
