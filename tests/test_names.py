"""What the names of columns and metrics tell."""

import pytest

from simhpc.columns import counted, surely_counts
from simhpc.metric import metric_named

COUNTS = {
    "ranks": "ranks;Num MPI ranks;MPI Tasks;#procs;No. of processes;NTasks;np;MPI;mpi_comm_size;Rank count",
    "cores": "Cores;NCPUS;AllocCPUS;# CPU cores;Total cores;PEs;Number of processors",
    "nodes": "Nodes;NNodes;Num nodes;node_count;Compute nodes",
    "threads": "OMP_NUM_THREADS;OpenMP threads;nthreads",
    "devices": "GPUs;#GPU",
    "layout": "ppn;Tasks/node;threads per rank;cpus_per_task",
    None: "MPI time;MPI %;CPU time;core-hours;node_list;cells per rank;n;time",
}
METRICS = {
    ("time", "s"): "time;Time (s);walltime;ElapsedRaw;inclusive_time;time_min;exclusive_s;Time in seconds;t_avg_s;"
    "time/s;CPU time (s);run_time;Performance (s);min_time;Wall",
    ("time", "ms"): "time_ms;Time [msec];Median ms;time/ms",
    ("time", "µs"): "t_min_us;Latency (µs)",
    ("time", "min"): "time_minutes;Runtime (mins)",
    ("time", "h"): "Walltime (h);hours",
    ("time", ""): "latency;t",
    ("time", "s/step"): "s/step;s_per_step;time per step;sec/timestep;Time per time step (s);s_step",
    ("time", "ms/step"): "Time/step (ms);ms per step",
    ("time", "s/iteration"): "time_per_iteration",
    ("time", "days/ns"): "days/ns;day_per_ns",
    ("time", "h/ns"): "hour/ns;time per ns (h)",
    ("time", "s/day"): "seconds per day",
    ("rate", "ns/day"): "ns/day;Performance (ns/day);ns_per_day_min;nsday;ns day-1",
    ("rate", "µs/day"): "us/day",
    ("rate", "years/day"): "SYPD;simulated years per day",
    ("rate", "Gflop/s"): "GFLOPS;Gflop/s;gflop_s;GFLOPs/sec",
    ("rate", "Mop/s"): "Mop/s total;mops",
    ("rate", "GB/s"): "Bandwidth (GB/s);bw_GBs;GBytes/sec",
    ("rate", "timesteps/s"): "timesteps/s",
    ("rate", "million cells/s"): "Throughput (million cells/s)",
    ("rate", "×"): "Speedup;speed-up;time_speedup;gain_x",
    ("rate", "%"): "Efficiency (%);parallel_efficiency_pct",
    ("rate", ""): "efficiency;throughput;FOM",
    ("other", "core-h"): "core-hours;Cost (core h);corehours",
    ("other", "node-h/ns"): "node hours per ns",
    ("other", "%"): "% time;MPI (%)",
    ("other", "GB"): "Memory (GB);Memory per node (GB)",
    ("other", "B"): "bytes_sent",
    ("other", "J"): "Energy (J)",
    ("other", ""): "calls;value;l1_misses;miss_rate;timesteps;timestamp;PAPI_FP_OPS;flops;visits;h;second_pass;",
}


@pytest.mark.parametrize(("what", "names"), COUNTS.items())
def test_what_a_name_counts(what, names):
    assert {name: counted(name) for name in names.split(";")} == dict.fromkeys(names.split(";"), what)


def test_a_singular_name_proves_no_count():
    assert [surely_counts(name) for name in ("CPU", "MPI", "CPUs", "#CPU", "ncpu")] == [False, False, True, True, True]


@pytest.mark.parametrize(("metric", "names"), METRICS.items())
def test_kind_and_unit_of_a_metric(metric, names):
    assert {name: metric_named(name) for name in names.split(";")} == dict.fromkeys(names.split(";"), metric)


def test_values_show_whether_an_efficiency_is_in_percent():
    assert [metric_named("efficiency", largest).unit for largest in (1.2, 100)] == ["", "%"]
