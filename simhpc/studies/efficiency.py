"""The parallel efficiency below which a larger job is not worth its cost."""

from simhpc.errors import InputError

EFFICIENCY = 0.7


def as_efficiency(efficiency: float | str) -> float:
    """0.7, 70 and "70%" are the same."""
    text = str(efficiency).strip()
    try:
        number = float(text.removesuffix("%").replace(",", "."))
    except ValueError:
        number = 0
    if not 0 < number <= 100:
        raise InputError(f"--efficiency {text}: give a percentage above 0 and up to 100, such as 70")
    return number / 100 if number > 1 or text.endswith("%") else number
