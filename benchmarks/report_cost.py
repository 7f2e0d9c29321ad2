"""What keeping a result and making its page cost, beside the run itself, in CPU seconds.

python benchmarks/report_cost.py [WORKLOAD [CORES]]
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import simhpc
from simhpc.report import write_report

PAGE_LIMIT = 5e6


def timed(action):
    start = time.process_time()
    return action(), time.process_time() - start


def main(workload="halo3d", cores=65536):
    with TemporaryDirectory() as folder:
        simhpc.run("halo3d", machine="bgq", cores=32).save(folder)  # loads the compiled code
        _, plain = timed(lambda: simhpc.run(workload, machine="bgq", cores=int(cores), sample=0).time_s)
        result, sampled = timed(lambda: simhpc.run(workload, machine="bgq", cores=int(cores)))
        _, saving = timed(lambda: result.save(folder, overwrite=True))
        report, drawing = timed(lambda: write_report(folder))
        record, page = (path.stat().st_size for path in (Path(folder, "result.json"), report.path))
    print(f"run {plain:.2f} s; with the traced sample {sampled:.2f} s; saving {saving:.2f} s; the page {drawing:.2f} s")
    print(f"--out takes {(sampled + saving) / plain:.2f} times as long")
    print(f"the record has {record / 1e3:.0f} kB, and the page {page / 1e3:.0f} kB")
    return page >= PAGE_LIMIT


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
