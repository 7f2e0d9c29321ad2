"""Score-P's .cubex profiles, read with pycubexr."""

import gzip
import struct
import tarfile
import warnings
import zlib
from collections import defaultdict
from pathlib import Path
from typing import IO

import numpy as np
from pycubexr import CubexParser
from pycubexr.utils.custom_tarinfo import TarInfoWithoutCheck
from pycubexr.utils.exceptions import MissingMetricError, UnsupportedMetricFormatError

from simhpc.errors import InputError
from simhpc.files import MB
from simhpc.formats.measurements.experiment import ProfileValues, RunProfile

UNPACKED_LIMIT_MB = 4096
ANCHOR_LIMIT_MB = 256
MAX_MEMBERS = 10_000


def read_cube(path: Path) -> RunProfile:
    """Exclusive values by call path, with the threads of a rank added up."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # CubeWriter 4.8 wrote wrong tar checksums, which do no harm.
            _check_sizes(path)
            with CubexParser(path) as cube:
                return _profile(cube, path)
    except InputError:
        raise
    except MemoryError:
        raise
    except Exception as error:  # pycubexr reports damage by assertions and whatever else fails first.
        raise InputError(f"{path} is not a readable .cubex profile ({error!r}); copy it again or unpack it") from None


def _profile(cube: CubexParser, path: Path) -> RunProfile:
    # Every process has one thread numbered 0.
    numbers = np.array([int(each.rank) if each.type in ("thread", None) else -1 for each in cube.get_locations()])
    ranks = np.count_nonzero(numbers == 0) or 1
    callpaths: dict[int, str] = {}
    for cnode in cube.all_cnodes():  # Parents come first.
        name = cnode.region.name.strip()
        callpaths[cnode.id] = f"{callpaths[cnode.parent.id]}->{name}" if cnode.parent else name
    values: ProfileValues = defaultdict(float)
    first_threads: ProfileValues = defaultdict(float)
    for metric in cube.all_metrics():
        try:
            stored = cube.get_metric_values(metric, cache=False)
        except (MissingMetricError, UnsupportedMetricFormatError):
            continue
        if not isinstance(stored.values, np.ndarray):  # Minima, maxima and histograms have no mean per rank.
            continue
        for cnode in cube.all_cnodes():
            own, key = stored.cnode_values(cnode, convert_to_exclusive=True), (callpaths[cnode.id], metric.name)
            values[key] += own.sum(dtype=float) / ranks
            if numbers.any():
                first_threads[key] += own[numbers == 0].sum(dtype=float) / ranks
    threads = int(numbers.max(initial=0)) + 1
    return RunProfile(path, int(ranks), dict(values), threads=threads, first_threads=dict(first_threads))


def _check_sizes(path: Path) -> None:
    """pycubexr unpacks without a bound, so the archive, its anchor and its data blocks are measured first."""
    bytes_left = UNPACKED_LIMIT_MB * MB
    with tarfile.open(path, tarinfo=TarInfoWithoutCheck) as archive:
        for count, member in enumerate(archive):
            bytes_left -= member.size
            if count >= MAX_MEMBERS or not (member.isfile() or member.isdir()):
                raise InputError(f"{path} holds links, or more than the limit of {MAX_MEMBERS:,} files")
            stream = archive.extractfile(member)
            if bytes_left >= 0 and stream and member.name == "anchor.xml":
                _check_anchor(stream, path)
            elif bytes_left >= 0 and stream and stream.read(11) == b"ZCUBEX.DATA":
                bytes_left -= _unpacked_size(stream, bytes_left)
            if bytes_left < 0:
                raise InputError(f"{path} unpacks to more than the limit of {UNPACKED_LIMIT_MB} MB")


def _check_anchor(stream: IO[bytes], path: Path) -> None:
    plain = stream.read(5) == b"<?xml"
    stream.seek(0)
    anchor = stream if plain else gzip.GzipFile(fileobj=stream)
    if anchor.seek(ANCHOR_LIMIT_MB * MB) >= ANCHOR_LIMIT_MB * MB and anchor.read(1):
        raise InputError(f"{path}: its anchor.xml unpacks to more than the limit of {ANCHOR_LIMIT_MB} MB")


def _unpacked_size(stream: IO[bytes], bytes_left: int) -> int:
    """Compressed data is a count, three 64-bit numbers per block (the last is its size), and the blocks."""
    head = stream.read(8)
    order = min("<>", key=lambda order: struct.unpack(f"{order}Q", head))
    (blocks,) = struct.unpack(f"{order}Q", head)
    size = 0
    for _, _, packed in struct.iter_unpack(f"{order}3Q", stream.read(24 * blocks)):
        inflater = zlib.decompressobj()
        data = stream.read(packed)
        while data and not inflater.eof and size <= bytes_left:
            size += len(inflater.decompress(data, MB))
            data = inflater.unconsumed_tail
    return size
