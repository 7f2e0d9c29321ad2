"""DataFrames for those who ask for one. Importing pandas takes longer than a small simulation, which needs none."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pandas import DataFrame

Row = dict[str, Any]


def frame(rows: Iterable[Any], columns: Sequence[str]) -> "DataFrame":
    import pandas as pd

    return pd.DataFrame(list(rows), columns=list(columns))
