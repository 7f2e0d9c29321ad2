"""Steer with your own decision tree, and compare it with the shipped ones."""

import simhpc
from simhpc.pics import parse_tree

# Ask for mirrors only while the busiest PE works over 1.5 times the mean, and for fewer below that.
TREE = """
-1 Root
0 Hot   MAX LoadPerPE DIV 0 AVG LoadPerPE GT  1.5 1 Root
0 Cool  MAX LoadPerPE DIV 0 AVG LoadPerPE NGT 1.5 1 Root
1 More  UP   PICS_EFF_REPLICA 1 Hot
1 Fewer DOWN PICS_EFF_REPLICA 1 Cool
"""

for name, trees in (("shipped trees", None), ("own tree", [parse_tree(TREE, "own tree")])):
    result = simhpc.steer("mirrors", machine="bgq", cores=2048, trees=trees)
    print(f"{name}: tried {result.history.mirrors.tolist()}, and chose {result.best.points}")
