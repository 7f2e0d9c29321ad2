"""What the readers of Extra-P's formats share."""

from collections.abc import Sequence

import pandas as pd
from pydantic import BaseModel, ConfigDict

from simhpc.errors import InputError
from simhpc.formats.measurements.experiment import SERIES, Measurements, check_parameters, checked

ValueRecord = tuple[Sequence[float], str, str, float | None]  # A point, a call path, a metric and the value.


class ExtrapModel(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=True)


def from_records(source: str, parameters: Sequence[str], records: Sequence[ValueRecord]) -> Measurements:
    for point, callpath, _, _ in records:
        if len(point) != len(parameters):
            raise InputError(
                f"{source}: a point of {callpath!r} has {len(point)} numbers; "
                f"give one for each parameter ({', '.join(parameters)})"
            )
    check_parameters(source, parameters)
    rows = [(*point, callpath, metric, value) for point, callpath, metric, value in records]
    table = pd.DataFrame(rows, columns=[*parameters, *SERIES, "value"])
    return checked(source, table, list(parameters))
