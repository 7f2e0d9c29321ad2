from itertools import product

import numpy as np
import pandas as pd
import pytest


def _grid(functions, **axes):
    runs = pd.DataFrame(product(*axes.values()), columns=list(axes))
    columns = {name: runs[name].to_numpy(float) for name in axes}
    named = functions if isinstance(functions, dict) else {"solve": functions}
    parts = [
        runs.assign(callpath=name, metric="time", value=np.broadcast_to(function(**columns), len(runs)).astype(float))
        for name, function in named.items()
    ]
    return pd.concat(parts, ignore_index=True)


@pytest.fixture(scope="session")
def grid():
    """A tidy table of one function, or of a dict of them, on the product of the named axes."""
    return _grid
