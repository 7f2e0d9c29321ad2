"""What `validate`, `predict` and `calibrate` share for profiles: their options, and the times by region."""

from collections.abc import Sequence
from typing import Annotated

import typer

from simhpc.cli.output import print_table, say, say_wrapped
from simhpc.results.regions import Json, Table, fitted_flags, fitted_rows, profile_title, region_rows, region_sentences

MOST_RUNS = 3  # whose regions are printed without --all-regions

Fit = Annotated[
    list[str] | None,
    typer.Option("--fit", metavar="NAME", help="What to fit: regions, a setting of the workload, or none; repeat."),
]
Match = Annotated[
    list[str] | None,
    typer.Option("--match", metavar="MEASURED=SIMULATED", help="A profile's region, and the workload's; repeat."),
]
AllRegions = Annotated[bool, typer.Option("--all-regions", help="Print every region of every profile.")]


def show_profiles(profiles: Sequence[Json], every: bool) -> None:
    shown = profiles if every or len(profiles) <= MOST_RUNS else profiles[-1:]
    for profile in shown:
        say_wrapped(f"By region, as means for one rank: {profile_title(profile)}")
        print_rows(region_rows(profile, every=every))
    if len(shown) < len(profiles):
        say(f"That is the largest of {len(profiles):,} profiled configurations; --all-regions prints them all.")
    for sentence in region_sentences(profiles):
        say_wrapped(sentence)
    if profiles:
        say()


def show_fitted(fitted: Sequence[Json], *, with_flags: bool = True) -> None:
    for each in fitted:
        say_wrapped(f"Fitted for {each['for']}:")
        print_rows(fitted_rows(each))
        if with_flags:
            say(f"`simhpc run` takes these as: {fitted_flags(each)}\n")  # on one line, to be copied


def print_rows(rows: Table) -> None:
    headings = list(dict.fromkeys(heading for row in rows for heading in row))
    cells = ([row.get(heading, "") for heading in headings] for row in rows)
    print_table([heading.replace(", ", ",\n") for heading in headings], cells)
    say()
