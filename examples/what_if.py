"""What if Blue Gene/Q's links were twice as fast, or its L1 cache twice as big?"""

import simhpc

LINK, L1 = "machine.network.link_bandwidth", "machine.node.l1.size"

result = simhpc.sweep(
    "npb-ft", machine="bgq", cores=512, settings={"class": "B", LINK: ["2 GB/s", "4 GB/s"], L1: ["16 KiB", "32 KiB"]}
)
seconds = result.times.set_index([LINK, L1]).time_s
print(f"As built: {seconds[2e9, 16384]:.3g} s")
print(f"Links twice as fast: {seconds[2e9, 16384] / seconds[4e9, 16384]:.2f} times the speed")
print(f"L1 twice as big: {seconds[2e9, 16384] / seconds[2e9, 32768]:.2f} times the speed")

print("\nSeconds per rank, by function:")
functions = result.table.query("metric == 'time'").pivot(index="callpath", columns=[LINK, L1], values="value")
print(functions.nlargest(4, [(2e9, 16384)]).to_string(float_format="{:.3g}".format))
