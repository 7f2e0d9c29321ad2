"""Wall time and peak memory of the largest commands, once compiled. Run it on an idle machine.

python benchmarks/large_runs.py [NAME ...]
"""

import os
import subprocess
import sys
import time

COMMANDS = {
    "help": "--help",
    "stmv": "steer stmv --machine bgq --cores 65536 --set decomp_away=0",
    "stmv20": "steer stmv20 --machine bgq --cores 65536",
    "mira": "run stmv20 --machine bgq --cores 786432",
    **{name: f"run npb-{name} --machine bgq --cores 65536 --set class=E" for name in ("cg", "mg", "ft")},
}

if __name__ == "__main__":
    for name in sys.argv[1:] or COMMANDS:
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, "-m", "simhpc", *COMMANDS[name].split()], stdout=sys.stderr)
        _, status, usage = os.wait4(process.pid, 0)
        wall, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
        outcome = "FAILED" if status else f"{wall:.3g} s, {cpu:.3g} CPU s, {usage.ru_maxrss * 1024 / 1e9:.2f} GB"
        print(f"simhpc {COMMANDS[name]}: {outcome}", flush=True)
