"""The top level of `simhpc` is the verbs, and what workloads are written with."""

import ast
from pathlib import Path

import grimp
import networkx as nx

import simhpc
from simhpc.inference.writing import HELPERS

ROOT = Path(__file__).parents[1]
VERBS = {name for name in simhpc.__all__ if "simhpc.studies" in getattr(getattr(simhpc, name), "__module__", "")}


def test_every_export_is_needed_by_a_shipped_workload_or_a_skeleton():
    nodes = (node for path in ROOT.glob("simhpc/apps/**/*.py") for node in ast.walk(ast.parse(path.read_text())))
    imports = (node for node in nodes if isinstance(node, ast.ImportFrom) and node.module == "simhpc")
    assert {alias.name for node in imports for alias in node.names} | set(HELPERS) == set(simhpc.__all__) - VERBS


def test_no_imports_go_in_a_circle():
    imports = grimp.build_graph("simhpc", cache_dir=None)
    graph = nx.DiGraph({module: imports.find_modules_directly_imported_by(module) for module in imports.modules})
    assert graph.number_of_edges() > 500 and list(nx.simple_cycles(graph)) == []


def test_every_export_is_described():
    pages = "".join((ROOT / "docs/reference" / name).read_text() for name in ("workloads.md", "api.md"))
    assert [name for name in simhpc.__all__ if f"`{name}`" not in pages and f"`simhpc.{name}" not in pages] == []
