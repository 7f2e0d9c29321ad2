"""Chapter 9 of Yanhua Sun's thesis on PICS (Illinois, 2015), simulated: its table, both listings and its figure.

It takes half a minute, and writes figure-9.4.png.
"""

import pandas as pd
from matplotlib.figure import Figure

import simhpc

# The runs were traced, and are taken to have used all 64 threads of a node. See docs/reference/namd.md.
AS_RUN = {"traced": True, "ppn": 15, "ranks_per_node": 60}
TABLE = {8: (444, 444), 128: (42.2, 40.2), 2048: (17.7, 6.9), 8192: (19.5, 4.9)}  # ms a step, in runs 1 and 4
LISTINGS = {  # cores, settings, and the conditions that the thesis prints
    "9.2": (
        512,
        {},
        "High_Overhead High_Idle Load_Imbalance FEW_ENTRIES Few_Obj_Per_PE Large_Bytes_Per_Obj Comm_Imbalance",
    ),
    "9.6": (
        2048,
        {"decomp_away": 0, "pme_pencils": 32},
        "High_Overhead Small_Entry_2 High_Idle Long_Entry_1 Load_Imbalance",
    ),
}
STEPS, STEPS_A_TRIAL = 25, 2


def table_9_2(core_counts):
    """DHFR is steered from a 1-away decomposition."""
    rows = []
    for cores in core_counts:
        steered = simhpc.steer("dhfr", machine="bgq", cores=cores, settings=AS_RUN | {"decomp_away": 0})
        first, last = TABLE[cores]
        rows.append(
            {
                "cores": cores,
                "thesis first": first,
                "simulated first": steered.trials[0].step_ms,
                "thesis last": last,
                "simulated best": steered.best.step_ms,
                "thesis saved": f"{1 - last / first:.0%}",
                "simulated saved": f"{steered.saved:.0%}",
                "ends at": ("1-away", "2-away X", "2-away XY", "2-away XYZ")[steered.best.points["decomp_away"]],
            }
        )
    return pd.DataFrame(rows)


def listing(number):
    cores, settings, printed = LISTINGS[number]
    diagnosis = simhpc.run("dhfr", machine="bgq", cores=cores, settings=AS_RUN | settings).diagnosis
    found = {condition.name for condition in diagnosis.conditions}
    print(f"\nListing {number}: DHFR on {cores:,} cores", *diagnosis.lines(), sep="\n")
    print("In both:", ", ".join(name for name in printed.split() if name in found))
    print("Only in the thesis:", ", ".join(name for name in printed.split() if name not in found))


def figure_9_4(path, cores):
    """The seconds of each step while PICS tunes the mirrors of ChaNGa's hot tree pieces, and of a step without any.

    Only the axes of the thesis's figure are known, so the workload's constants are estimates. The time in which new
    mirrors are made, between two steps, is left out.
    """
    steered = simhpc.steer("mirrors", machine="bgq", cores=cores, steps=STEPS_A_TRIAL)
    axes = (figure := Figure(figsize=(7, 3.8), layout="constrained")).subplots()
    seconds = []
    for trial in [*steered.trials, steered.best][: STEPS // STEPS_A_TRIAL]:
        step_s, label = trial.step_ms / 1e3, str(trial.points["mirrors"])
        axes.annotate(label, (len(seconds) + 1.5, step_s), (0, -15), textcoords="offset points", ha="center")
        seconds += [step_s] * STEPS_A_TRIAL
    seconds += seconds[-1:] * (STEPS - len(seconds))
    without = steered.trials[0].step_ms / 1e3
    axes.plot([1, STEPS], [without, without], "--", color="grey", label="without mirrors")
    axes.plot(range(1, STEPS + 1), seconds, "o-", label="with as many mirrors as shown, tuned by PICS")
    axes.set(xlabel="step", ylabel="time per step (s)", title=f"Figure 9.4, simulated on {cores:,} cores")
    axes.set_ylim(1, 1.08 * max(seconds))
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=120)
    return seconds, without


if __name__ == "__main__":
    print("Table 9.2: DHFR on Blue Gene/Q, in ms a step")
    print(table_9_2(TABLE).to_string(index=False, float_format="{:.3g}".format))
    for number in LISTINGS:
        listing(number)
    seconds, without = figure_9_4("figure-9.4.png", cores=16384)
    print(f"\nFigure 9.4 is in figure-9.4.png: {without:.2f} s a step without mirrors, and {seconds[-1]:.2f} s with.")
