"""Results in rows and columns, for a terminal, a notebook or a data frame."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import ROUND_CEILING, Context
from html import escape
from numbers import Integral, Real
from typing import Any, overload

import numpy as np

from convexlearn.extras import import_optional

MISSING = "–"
# The default format of a column of floats, by a word in its name.
FORMAT_BY_WORD = {"objective": ".9g", "gap": ".1e", "time": ".3g", "seconds": ".3g"}
DEFAULT_FORMAT = ".6g"


@dataclass(frozen=True, init=False, repr=False)
class Table:
    """An immutable table that prints as aligned text, and as HTML in Jupyter.

    Iteration and `table[i]` give rows as dicts. `table["column"]` gives an array if the column holds
    numbers, with NaN for None, and otherwise a list.

    Parameters
    ----------
    columns : sequence of str
        The names of the columns.
    rows : iterable of sequences or of mappings
        One value for each column, in order or by name. None, or an omitted name, prints as a dash.
    title, note : str
        Text above and below the table.
    formats : mapping, optional
        A format specification, such as ".2%", for the numbers of a column. By default a column with
        "objective" in its name shows 9 significant digits, "gap" 2, "time" or "seconds" 3, and others 6.

    Examples
    --------
    >>> Table(["solver", "gap"], [("OSQP", 1.234e-7), ("SCS", None)])
    solver      gap
    ──────  ───────
    OSQP    1.2e-07
    SCS           –
    """

    columns: tuple[str, ...]
    rows: tuple[tuple[Any, ...], ...]
    title: str
    note: str
    formats: tuple[tuple[str, str], ...]

    def __init__(
        self,
        columns: Sequence[str],
        rows: Iterable[Sequence[Any] | Mapping[str, Any]],
        title: str = "",
        note: str = "",
        formats: Mapping[str, str] | None = None,
    ) -> None:
        if len(set(columns)) < len(columns):
            raise ValueError(f"Column names must differ, got {list(columns)}.")
        vars(self).update(columns=tuple(columns), title=title, note=note)
        self._check_columns(formats or {})
        vars(self).update(rows=tuple(map(self._normalize_row, rows)), formats=tuple((formats or {}).items()))

    def _check_columns(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.columns:
                raise KeyError(f"There is no column {name!r}. The columns are {list(self.columns)}.")

    def _normalize_row(self, row: Sequence[Any] | Mapping[str, Any]) -> tuple[Any, ...]:
        if isinstance(row, Mapping):
            self._check_columns(row)
            return tuple(map(row.get, self.columns))
        if len(row) != len(self.columns):
            raise ValueError(f"The row {row!r} has {len(row)} values for {len(self.columns)} columns.")
        return tuple(row)

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (self[i] for i in range(len(self)))

    @overload
    def __getitem__(self, key: int) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, key: slice) -> Table: ...
    @overload
    def __getitem__(self, key: str) -> Any: ...
    def __getitem__(self, key: int | slice | str) -> Any:
        if isinstance(key, slice):
            return type(self)(self.columns, self.rows[key], self.title, self.note, dict(self.formats))
        if not isinstance(key, str):
            return dict(zip(self.columns, self.rows[key], strict=True))
        values = self._get_column(key)
        return np.array([np.nan if x is None else x for x in values]) if self._is_numeric(key) else values

    def to_frame(self) -> Any:
        """The table as a `pandas.DataFrame`."""
        return import_optional("pandas", "pandas").DataFrame(list(self.rows), columns=list(self.columns))

    def _get_column(self, name: str) -> list[Any]:
        self._check_columns([name])
        index = self.columns.index(name)
        return [row[index] for row in self.rows]

    def _is_numeric(self, name: str) -> bool:
        values = self._get_column(name)
        return bool(values) and all(isinstance(value, Real | np.bool_ | None) for value in values)

    def _format_column(self, name: str) -> list[str]:
        """Return the column's heading and values as strings."""
        custom_format = dict(self.formats).get(name)
        words = name.lower().replace("_", " ").split()
        default = next((spec for word, spec in FORMAT_BY_WORD.items() if word in words), DEFAULT_FORMAT)

        def format_cell(value: Any) -> str:
            if value is None:
                return MISSING
            if isinstance(value, bool | np.bool_):
                return "yes" if value else "no"
            if isinstance(value, Real):
                return format(value, custom_format or ("d" if isinstance(value, Integral) else default))
            return " ".join(str(value).split())

        return [name, *map(format_cell, self._get_column(name))]

    def __repr__(self) -> str:
        columns = []
        for name in self.columns:
            cells = self._format_column(name)
            width = max(map(len, cells))
            cells.insert(1, "─" * width)
            pad = str.rjust if self._is_numeric(name) else str.ljust
            columns.append([pad(cell, width) for cell in cells])
        lines = ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]
        return "\n".join([self.title, *lines, self.note]).strip("\n")

    def _repr_html_(self) -> str:
        columns = []
        for name in self.columns:
            style = f'style="text-align: {"right" if self._is_numeric(name) else "left"}"'
            heading, *cells = map(escape, self._format_column(name))
            columns.append([f"<th {style}>{heading}</th>", *(f"<td {style}>{cell}</td>" for cell in cells)])
        head, *body = [f"<tr>{''.join(cells)}</tr>" for cells in zip(*columns, strict=True)] or [""]
        table = f"<table><thead>{head}</thead><tbody>{''.join(body)}</tbody></table>"
        # Without these classes, Jupyter typesets whatever lies between two dollar signs in a label.
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"{_format_paragraph(self.title, 'bold')}{table}{_format_paragraph(self.note, 'normal')}</div>"
        )


def format_rounded_up(value: float, digits: int) -> str:
    """Format a lower bound with `digits` significant digits, rounded up so that the text still satisfies it."""
    rounded = Context(prec=digits, rounding=ROUND_CEILING).create_decimal(str(float(value)))
    return f"{float(rounded):.15g}"


def _format_paragraph(text: str, weight: str) -> str:
    return f'<p style="font-weight: {weight}; white-space: pre-line">{escape(text)}</p>' if text else ""
