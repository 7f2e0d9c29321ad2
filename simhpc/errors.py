"""The one exception for a user's mistake, and the wording of its cure."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input. The message names the file, line or key, and the cure; the command line exits with 2."""

    def _render_traceback_(self) -> list[str]:
        """A notebook shows this in place of simhpc's own frames."""
        return [f"InputError: {self}"]


def unknown(kind: str, name: object, valid: Iterable[str], where: str = "") -> InputError:
    """The error for a name that is not one of `valid`, with the nearest ones."""
    choices = list(dict.fromkeys(valid))
    matches = get_close_matches(str(name).lower()[:200], {choice.lower() for choice in choices}, n=3)
    near = [choice for match in matches for choice in choices if choice.lower() == match][:3]
    cure = f"did you mean {' or '.join(near)}?" if near else f"valid: {', '.join(choices) or 'none'}"
    return InputError(f"{where}{': ' if where else ''}unknown {kind} {name!r}; {cure}")


def check_known(kind: str, names: Iterable[str], valid: Collection[str], where: str = "") -> None:
    """Refuse the first of the `names` that is not `valid`."""
    for name in names:
        if name not in valid:
            raise unknown(kind, name, valid, where)
