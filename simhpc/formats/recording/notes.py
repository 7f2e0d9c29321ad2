"""What a recording leaves out, in sentences for all who use it."""

from collections import Counter

from simhpc.formats.recording import Recording

NOTABLE_SHARE = 0.05  # of the compute time


def notes_on(recording: Recording) -> list[str]:
    notes = []
    calls: Counter[str] = Counter()
    for site, times in recording.unrepresented().items():
        calls[site.call] += times
    if calls:
        listed = ", ".join(f"{name} ({times:,})" for name, times in calls.most_common())
        notes.append(
            f"note: these calls are kept by name alone, and take no simulated time: {listed}. simhpc has no model of "
            "one-sided calls, files, other jobs, intercommunicators, or calls that fail"
        )
    notable = max(NOTABLE_SHARE * recording.compute_s, 0.01 * recording.ranks)
    if recording.other_threads_s > notable:
        notes.append(
            f"note: threads that never call MPI worked for {recording.other_threads_s / recording.ranks:.3g} s for "
            "each rank, which is not recorded; record with OMP_NUM_THREADS=1, and simulate with threads_per_rank"
        )
    if recording.polling_s > notable:
        notes.append(
            f"note: {recording.polling_s / recording.ranks:.3g} s for each rank passed in the short gaps between "
            "tests or probes, and count as waiting and not as compute"
        )
    return notes
