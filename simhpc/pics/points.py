"""Control points: the knobs of a program, each with a finite grid of values."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

from simhpc.errors import InputError, unknown
from simhpc.pics.fields import EFFECTS

Value = Any  # a bool, int, float or str, so that it can be saved
MAX_GRID = 1_000_000
DEGREES = {"perf_linear": 1, "perf_quadric": 2, "perf_cubic": 3, "perf_quartic": 4}
STRATEGIES = (
    "exhaustive",
    "simple",
    "linear",
    "exponential",
    "random",
    "bisearch",
    "scan",
    *DEGREES,
    "perf_direct",
    "perf_guide",
)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) < 1e300


@dataclass(frozen=True)
class ControlPoint:
    """A knob. Give it a range (`low`, `high`, `unit`, `op`), an ordered grid (`values`), or unordered `choices`.

    With `values`, the start may be off the grid, like "auto"; `near` is the number that it stands for, if known.
    `direction` is +1 if later values give more of `effect`, and -1 if less.
    With `needs_advice`, no trial is spent on more of the effect unless the diagnosis calls for it.
    """

    name: str
    start: Value
    low: float | None = None
    high: float | None = None
    _: KW_ONLY
    values: Sequence[Value] | None = None
    choices: Sequence[Value] | None = None
    unit: float | None = None  # 1 to add, 2 to multiply
    op: str = "add"
    effect: str = "UNKNOWN"
    direction: int = 1
    strategy: str = "perf_guide"
    near: float | None = None
    needs_advice: bool = False

    def __post_init__(self) -> None:
        for key, valid in (("effect", EFFECTS[1:]), ("op", ("add", "mul")), ("strategy", STRATEGIES)):
            given = getattr(self, key)
            match = [choice for choice in valid if choice.lower() == str(given).lower()]
            if not match:
                raise unknown(key, given, valid, f"control point {self.name}")
            object.__setattr__(self, key, match[0])
        for key in ("values", "choices"):
            if (listed := getattr(self, key)) is not None:
                object.__setattr__(self, key, tuple(plain(value) for value in listed))
        for key in ("start", "low", "high", "unit", "near"):
            object.__setattr__(self, key, plain(getattr(self, key)))
        forms = [self.low is not None or self.high is not None, self.values is not None, self.choices is not None]
        self._require(isinstance(self.name, str) and bool(self.name), "its name must be a text")
        self._require(self.direction in (1, -1), "direction must be 1 or -1")
        self._require(self.near is None or _is_number(self.near), "near must be a number")
        self._require(forms.count(True) == 1, "give one of low and high, values, or choices")
        self._require(
            all(isinstance(value, str) or _is_number(value) for value in (self.start, *self.grid)),
            "values must be finite numbers or texts",
        )
        self._require(0 < len(set(self.grid)) == len(self.grid), "it needs at least one value, and none twice")
        self._require(self.ordered or self.start in self.grid, f"the start {self.start!r} is not among its choices")

    def _require(self, condition: bool, complaint: str) -> None:
        if not condition:
            raise InputError(f"control point {self.name}: {complaint}")

    @property
    def ordered(self) -> bool:
        return self.choices is None

    @property
    def sets_grain(self) -> bool:
        return self.ordered and self.effect.startswith("GRAINSIZE")

    @cached_property
    def grid(self) -> tuple[Value, ...]:
        """Every value that a move can reach. A range holds its bounds, and whole units from the start."""
        if (listed := self.choices if self.values is None else self.values) is not None:
            return tuple(listed)
        default_unit = 2 if self.op == "mul" else 1
        numbers: tuple[Any, ...] = (self.low, self.start, self.high, default_unit if self.unit is None else self.unit)
        self._require(all(map(_is_number, numbers)), "start, low, high and unit must be finite numbers")
        low, start, high, unit = numbers
        self._require(low <= start <= high, f"the start {start} is outside {low} to {high}")
        if self.op == "mul":
            self._require(low > 0 and unit > 1, "multiplying needs low above 0 and a unit above 1")
            below, above = ((math.log(bound) - math.log(start)) / math.log(unit) for bound in (low, high))
        else:
            self._require(unit > 0, "the unit must be above 0")
            below, above = (low - start) / unit, (high - start) / unit
        self._require(above - below < MAX_GRID, f"it has over {MAX_GRID:,} values; choose a larger unit")
        steps = range(math.ceil(below), math.floor(above) + 1)
        inner = (start * unit**k if self.op == "mul" else start + k * unit for k in steps if k)
        whole = all(isinstance(number, int) for number in ((low, start, high) if self.op == "mul" else numbers))
        rounded = (round(value) if whole else float(f"{value:.12g}") for value in inner)
        grid = sorted({start, low, high, *(value for value in rounded if low < value < high)})
        return tuple(grid if whole else map(float, grid))

    @cached_property
    def _positions(self) -> dict[Value, float]:
        positions: dict[Value, float] = {value: position for position, value in enumerate(self.grid)}
        if self.start not in positions:
            number = self.start if _is_number(self.start) else self.near
            after = len(positions) // 2
            if number is not None and all(map(_is_number, self.grid)):
                after = next((position for position, value in enumerate(self.grid) if value >= number), len(positions))
            positions[self.start] = after - 0.5
        return positions

    def position(self, value: Value) -> float:
        """A value's index in the grid. A start that is off the grid lies half-way between two."""
        if not isinstance(value, Hashable) or value not in self._positions:
            raise InputError(f"control point {self.name} has no value {value!r}")
        return self._positions[value]

    def nearest(self, value: Value) -> Value:
        """The value of the grid that a number is closest to. Anything else must be one of its values."""
        value = plain(value)
        if _is_number(value) and all(map(_is_number, self.grid)):
            return min(self.grid, key=lambda near: abs(near - value))
        return self.value(self.position(value))

    def value(self, position: float) -> Value:
        return self.start if position % 1 else self.grid[int(position)]

    def positions_past(self, start: float, sign: int) -> range:
        """The grid's positions above (+1) or below (-1) a position, nearest first."""
        return range(math.floor(start) + 1, len(self.grid)) if sign > 0 else range(math.ceil(start) - 1, -1, -1)

    def ways_from(self, value: Value) -> list[list[Value]]:
        """The values below and those above, or each other choice alone. A way that needs advice is left out."""
        signs = [-self.direction] if self.needs_advice else [-1, 1]
        ways = [[self.grid[position] for position in self.positions_past(self.position(value), sign)] for sign in signs]
        return [way for way in ways if way] if self.ordered else [[choice] for way in ways for choice in way]

    @property
    def logarithmic(self) -> bool:
        """Counts and sizes act by ratio, so the search takes a long even range on a logarithmic scale."""
        return self.low is not None and self.low >= 0 and self.op == "add" and len(self.grid) > 8

    def scale(self, position: float) -> float:
        """Where a position lies for the search."""
        if not self.logarithmic:
            return position
        return math.log(self.value(position) + (0 if self.low else self.grid[1]))

    def coarseness(self, position: float) -> float:
        return self.direction * position if self.sets_grain else 0.0


def plain(value: Value) -> Value:
    """A NumPy scalar as the Python one, which JSON can hold."""
    return value.item() if hasattr(value, "item") and not getattr(value, "ndim", 0) else value
