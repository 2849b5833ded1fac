"""Which column of a table plays which role."""

from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from ..errors import InputError
from .tables import Table, is_named, parse_table, possible_headers, read_text

Source = Path | pd.DataFrame

_USUAL = {  # the other names of each role, which count only if just one column has one
    "site": "siteid|location|place|station|id|node",
    "time": "date|day|year|week|month|timestamp|datetime|arrival|arrivaltime",
    "value": "count|cases|reading|detected|signal",
    "layer": "layer",
    "row": "row",
    "col": "column",
    "x": "x(km|m)|easting",
    "y": "y(km|m)|northing",
    "lat": "latitude",
    "lon": "long|lng|longitude",
}


def check_roles(columns: Mapping[str, str] | None) -> dict[str, str]:
    if stray := sorted(set(columns or ()) - set(_USUAL)):
        raise InputError(f"a column's role must be one of {', '.join(_USUAL)}; got {stray[0]!r}")
    return {role: str(name).strip().lower() for role, name in (columns or {}).items()}


def open_table(
    source: Source, what: str, forms: Sequence[Sequence[str]], named: Mapping[str, str]
) -> Table:
    """Below the first header that has all the roles of the first form possible. Roles name columns.

    `what` stands for a pandas frame in messages, and its index is a column if it says anything.
    """
    if isinstance(source, pd.DataFrame):
        cells = as_text(_with_index(source, named))
        label, headers = what, [(0, ",", _roles([x.strip() for x in cells.iloc[0]], named))]
    else:
        label, text = str(source), read_text(source)
        found = (x for x in possible_headers(text) if len(x[2]) > 1 or x[1] == ",")
        headers = [(number, separator, _roles(line, named)) for number, separator, line in found]
    for form, (number, separator, roles) in product(forms, headers):
        if set(form) <= set(roles) and (separator != " " or len(form) > 1):
            if isinstance(source, pd.DataFrame):
                table = Table(label, cells)
            else:
                table = parse_table(source, text, number, separator, len(form))
            for role in {"site", "time", "value"} & set(forms[0]) - set(roles):
                if len(alike := [x for x in table.names if is_named(_USUAL[role], x)]) > 1:
                    raise InputError(
                        f"{label}: any of {', '.join(alike)} could be the {role}; name it, as in "
                        f"--columns {role}={alike[0]}"
                    )
            table.rename({name: role for role, name in roles.items()})
            return table
    full = [form for form in forms if len(form) == len(forms[0])]
    wanted = " or ".join(map(", ".join, full))
    lacking = min(
        ([x for x in form if x not in roles] for form in full for *_, roles in headers),
        key=len,
        default=forms[0],
    )
    raise InputError(
        f"{label} needs a header line with the columns {wanted}; it lacks "
        f"{', '.join(named.get(role, role) for role in lacking)}. --columns names others"
    )


def _with_index(frame: pd.DataFrame, named: Mapping[str, str]) -> pd.DataFrame:
    if any(frame.index.names) or not {"site", "time"} & set(_roles(list(map(str, frame)), named)):
        role = "time" if frame.index.dtype.kind in "iufM" else "site"
        names = [name or role for name in frame.index.names]
        frame = frame.reset_index(names=names, allow_duplicates=True)
    return frame


def as_text(frame: pd.DataFrame) -> pd.DataFrame:
    """A frame's headings and cells as text, so that they are read just as a file's are."""
    cells = frame.astype(str).where(frame.notna(), "").to_numpy(object)
    return pd.DataFrame(np.vstack([np.array(list(map(str, frame)), object), cells]))


def _roles(cells: list[str], named: Mapping[str, str]) -> dict[str, str]:
    names, found = [cell.lower() for cell in cells], {}
    for role, usual in _USUAL.items():
        exact = [name for name in names if name == named.get(role, role)]
        alike = [name for name in names if is_named(usual, name) and name not in named.values()]
        if exact or (role not in named and len(alike) == 1):
            found[role] = (exact or alike)[0]
    return found
