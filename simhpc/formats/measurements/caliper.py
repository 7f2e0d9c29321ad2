"""Caliper's .cali streams, read with caliper-reader, and its JSON and split JSON."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from caliperreader import CaliperStreamReader
from caliperreader.metadatadb import MetadataDB, Node
from pydantic import BaseModel

from simhpc.errors import InputError
from simhpc.files import read_text
from simhpc.formats.measurements.experiment import RunProfile
from simhpc.formats.reading import load_json, validated
from simhpc.metric import PER_SECOND

MAX_DEPTH = 2000

_TIME = re.compile(r"time(\.inclusive)?\.duration(\.ns)?|time|time \(inc\)")
_NOT_A_METRIC = re.compile(r"aggregate\.slot|mpi\.rank|(omp|pthread)\.|time\.(offset|timestamp)|iteration#|Node order")

# Where the call paths are, by preference: annotated regions, the stack of a sample, and the function that it hit.
_TREES = ("path", "source.function#callpath.address", "source.function#cali.sampler.pc")
_NOT_A_TREE = re.compile(r"module#|source\.(file|line)#|sourceloc#|cali\.|mpi\.(rank|world)|(omp|pthread)\.")

CallPath = tuple[str, ...]


class _BoundedMetadata(MetadataDB):
    """Refuses the endless and the very deep trees that the library would follow."""

    def __init__(self) -> None:
        super().__init__()
        self.depths: dict[int, int] = {}

    def import_node(self, node_id: int, attribute_id: int, data: str, parent_id: int = Node.CALI_INV_ID) -> None:
        self.depths[node_id] = self.depths.get(parent_id, 0) + 1
        if parent_id == node_id or self.depths[node_id] > MAX_DEPTH:
            raise ValueError(f"a node is its own parent, or deeper than the limit of {MAX_DEPTH}")
        super().import_node(node_id, attribute_id, data, parent_id)


def read_cali(path: Path) -> RunProfile:
    text = read_text(path)
    reader = CaliperStreamReader()
    reader.db = _BoundedMetadata()
    records: list[dict[str, Any]] = []
    number = 0
    try:
        for number, line in enumerate(text.split("\n"), start=1):  # noqa: B007 (for the message)
            if line.strip():
                reader.read([line], records.append)
        attributes = {name: reader.attribute(name) for name in reader.attributes()}
        units = {
            name: str(attribute.get("attribute.unit"))
            for name, attribute in attributes.items()
            if attribute.is_value() and attribute.attribute_type() in ("int", "uint", "double")
        }
    except Exception as error:  # The library reports damage by whatever fails first.
        raise InputError(f"{path}, line {number}: not a valid Caliper record ({error!r}); copy it again") from None
    if (tree := _tree([name for record in records for name in _TREES if name in record])) != "path":
        stacks = [record.get(tree, []) for record in records]
        for record, stack in zip(records, stacks, strict=True):
            record["path"] = stack if isinstance(stack, list) else [stack]
    return _profile(path, records, units, reader.globals)


def _tree(attributes: list[str]) -> str:
    """The attribute that holds the call paths. A sampled profile also has modules, files and lines."""
    others = [name for name in attributes if not _NOT_A_TREE.match(name)]
    return next(iter([name for name in _TREES if name in attributes] or others), "path")


class _RegionNode(BaseModel):
    label: str | int | float
    parent: int | None = None


class _SplitJson(BaseModel):
    data: list[list[float | str | None]]
    columns: list[str]
    column_metadata: list[dict[str, Any]]
    nodes: list[_RegionNode]


def read_caliper_json(path: Path) -> RunProfile:
    document = load_json(read_text(path), str(path))
    if not isinstance(document, list):
        return _from_split_json(document, path)
    records = [record for record in document if isinstance(record, dict)]
    tree = _tree([name for record in records for name in _TREES if name in record])
    records = [record for record in records if isinstance(record.get(tree), str)]
    units = {name: "" for record in records for name, value in record.items() if isinstance(value, int | float)}
    return _profile(path, [record | {"path": record[tree].split("/")} for record in records], units, {})


def _from_split_json(document: Any, path: Path) -> RunProfile:
    split = validated(_SplitJson, document, str(path))
    callpaths: list[CallPath] = []
    for node in split.nodes:
        if node.parent is None:
            callpaths.append((str(node.label),))
        elif 0 <= node.parent < len(callpaths) and len(callpaths[node.parent]) < MAX_DEPTH:
            callpaths.append((*callpaths[node.parent], str(node.label)))
        else:
            raise InputError(f"{path}: nodes/{len(callpaths)} precedes its parent or is nested over {MAX_DEPTH} deep")
    if {len(split.column_metadata), *map(len, split.data)} != {len(split.columns)}:
        raise InputError(f"{path}: column_metadata and each row of data need one entry for each of the columns")
    metadata = dict(zip(split.columns, split.column_metadata, strict=True))
    units = {name: str(column.get("attribute.unit")) for name, column in metadata.items() if column.get("is_value")}
    by_index: dict[object, CallPath] = dict([(None, ()), *enumerate(callpaths)])
    records: list[dict[str, Any]] = [dict(zip(split.columns, row, strict=True)) for row in split.data]
    tree = _tree([name for name in metadata if name not in units and any(row[name] is not None for row in records)])
    for position, record in enumerate(records):
        if record.get(tree) not in by_index:
            raise InputError(f"{path}: data/{position} refers to the node {record[tree]}, which is not defined")
        record["path"] = by_index[record.get(tree)]
    run = {key: value for key, value in document.items() if key not in _SplitJson.model_fields}
    return _profile(path, records, units, run)


def _profile(path: Path, records: list[dict[str, Any]], units: dict[str, str], run: dict[str, Any]) -> RunProfile:
    """Records are either one rank's each or already reduced over the ranks."""
    recorded_ranks = len({str(record["mpi.rank"]) for record in records if record.get("mpi.rank") is not None})
    stated = str(run.get("mpi.world.size", run.get("jobsize", "")))
    ranks = int(stated) if re.fullmatch(r"[1-9][0-9]{0,8}", stated) else None
    records = [record for record in records if record.get("path") and record.get("spot.channel") != "timeseries"]
    values: dict[tuple[CallPath, str], float] = {}
    # Where a file has both, its own averages replace its totals.
    for name in sorted(units, key=lambda name: name.startswith("avg#")):
        if _NOT_A_METRIC.search(name):
            continue
        try:
            cells = [(tuple(record["path"]), float(record[name])) for record in records if record.get(name) is not None]
        except (ValueError, TypeError, OverflowError):
            raise InputError(f"{path}: {name} holds something that is not a number") from None
        metric, divisor = _metric(name, units[name], [value for _, value in cells])
        if recorded_ranks:
            divisor *= recorded_ranks
        elif name.startswith("sum#") and (name.count("#") > 1 or name.replace("sum#", "avg#", 1) in units):
            divisor *= ranks or 1
        sums: dict[tuple[CallPath, str], float] = defaultdict(float)
        for callpath, value in cells:
            sums[callpath, metric] += value / divisor
        values |= sums
    if not values:
        raise InputError(f"{path} has no regions with values; record with CALI_CONFIG=spot or hatchet-region-profile")
    warnings = []
    if recorded_ranks and ranks and recorded_ranks != ranks:
        warnings.append(f"{path} is of a run on {ranks} ranks but holds {recorded_ranks}; its means are over those")
    if not any(metric == "time" for _, metric in values):
        values |= _exclusive_times(values)
    named = {("->".join(map(str, callpath)), metric): value for (callpath, metric), value in values.items()}
    metadata = {key: str(value) for key, value in run.items()}
    return RunProfile(path, ranks or recorded_ranks or None, named, metadata, warnings, covers="regions")


def _metric(name: str, unit: str, values: list[float]) -> tuple[str, float]:
    """Our name for an attribute such as avg#inclusive#sum#time.duration, and how many of its units make one of ours."""
    *operations, base = name.split("#")
    inclusive = "inclusive" in name or "(inc)" in name
    suffix = f"_{operations[0]}" if operations and operations[0] not in ("sum", "avg", "inclusive", "scale") else ""
    is_sampled_time = base in ("count", "scount") and unit in PER_SECOND  # samples, scaled by their period
    if not (_TIME.fullmatch(base) or is_sampled_time):
        return f"{'inclusive_' if 'inclusive' in operations else ''}{base}{suffix}", 1.0
    if unit in PER_SECOND:
        divisor = PER_SECOND[unit]
    elif "scale" in name:
        divisor = 1.0
    elif base.endswith(".ns"):
        divisor = 1e9
    else:  # Old releases counted whole microseconds and named no unit.
        divisor = 1e6 if "duration" in base and not any(value % 1 > 0 for value in values) else 1.0
    return f"{'inclusive_' if inclusive else ''}time{suffix}", divisor


def _exclusive_times(values: dict[tuple[CallPath, str], float]) -> dict[tuple[CallPath, str], float]:
    inclusive = {callpath: value for (callpath, metric), value in values.items() if metric == "inclusive_time"}
    exclusive = dict(inclusive)
    for callpath, value in inclusive.items():
        if callpath[:-1] in exclusive:
            exclusive[callpath[:-1]] -= value
    return {(callpath, "time"): max(value, 0.0) for callpath, value in exclusive.items()}
