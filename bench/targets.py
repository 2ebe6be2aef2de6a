"""The minimum ratios that tfcore must reach, and the goals of tuning.

The codecs' targets are here. An end-to-end benchmark defines its `Target` in its own file.
"""

import functools
import statistics
from collections.abc import Callable
from dataclasses import dataclass

from bench.harness import CPP, MEMCPY, OTHER, PROTOBUF, TENSORFLOW

PHYSICAL_LIMIT = 1.3  # a row within this factor of one memcpy meets its per-row minimum
MIN_ITEM_COUNT = 1000  # the list targets are for this many items or more
FASTEST = "the fastest baseline"
CPP_WITHOUT_OBJECTS = "TF C++, making no Python objects"
# Reports begin with these benchmark files' topics, in this order.
TOPIC_ORDER = (
    *("Datasets", "Sequence examples", "Tables", "Checkpoints", "Events"),
    *("Strings", "Handles", "Tensors", "Serving"),
)
_ALL_TARGETS = []


@dataclass(frozen=True, eq=False)
class Target:
    """Minimums for each row's score and for their geometric mean, and a goal for the mean.

    A score is a speedup or, with `cost`, a quantity for which lower is better. If `measure` is
    None, the test sets the score.
    """

    name: str
    against: str
    measure: Callable | None = None
    each: float | None = None
    mean: float | None = None
    goal: float | None = None
    cost: bool = False
    unit: str = "x"
    charted: bool = False
    end_to_end: bool = True

    def __post_init__(self):
        _ALL_TARGETS.append(self)

    def get_scores(self, rows):
        return [(row.scores[self], row) for row in rows if row.scores.get(self) is not None]

    def is_within_bound(self, score, bound):
        return bound is None or (score <= bound if self.cost else score >= bound)

    def is_met_by(self, row):
        """Return whether `row` meets the per-row minimum."""
        score = row.scores[self]
        at_limit = not self.cost and (row.get_speedup(MEMCPY) or 0) * PHYSICAL_LIMIT >= 1
        return score is None or at_limit or self.is_within_bound(score, self.each)

    def compute_mean(self, rows):
        return statistics.geometric_mean(max(score, 1e-9) for score, _ in self.get_scores(rows))

    def compute_worst(self, rows):
        return (max if self.cost else min)(score for score, _ in self.get_scores(rows))


def get_topic_order(topic):
    """Return a key that sorts topics as reports do."""
    return TOPIC_ORDER.index(topic) if topic in TOPIC_ORDER else len(TOPIC_ORDER)


def get_measured_targets(rows):
    """Return the targets that `rows` have scores for: end-to-end first, then by topic."""
    scored = [target for target in _ALL_TARGETS if target.get_scores(rows)]
    return sorted(
        scored, key=lambda t: (not t.end_to_end, get_topic_order(t.get_scores(rows)[0][1].topic))
    )


_make_codec_target = functools.partial(Target, end_to_end=False)


def _make_speedup_target(name, kind=FASTEST, against=None, **options):
    kinds = (CPP, TENSORFLOW, PROTOBUF, OTHER) if kind == FASTEST else (kind,)
    return _make_codec_target(name, against or kind, lambda row: row.get_speedup(*kinds), **options)


def _make_slowdown_target(name, against, kind, **bounds):
    def measure_slowdown(row):
        return row.get_speedup(kind) and 1 / row.get_speedup(kind)

    return _make_codec_target(name, against, measure_slowdown, cost=True, **bounds)


def _make_memory_target(name, against, **bounds):
    return _make_codec_target(name, against, lambda row: row.peak / row.output, cost=True, **bounds)


# Each tuple holds the targets that one benchmark's rows count towards.
DECODE_STRINGS = (
    _make_speedup_target("String list to StringList", CPP, mean=10, each=4, goal=25, charted=True),
)
ENCODE_COLUMN = (
    _make_speedup_target("Arrow or StringList to string list", CPP, each=3),
    _make_slowdown_target("Arrow or StringList to string list", "one memcpy", MEMCPY, goal=1.3),
)
ENCODE_LIST = (
    _make_speedup_target("list[bytes] to string list", CPP, mean=3, each=1.2, goal=5, charted=True),
)
DECODE_LIST = (
    _make_speedup_target(
        "String list to list[bytes]", PROTOBUF, mean=1.5, each=1.1, goal=2.5, charted=True
    ),
    _make_speedup_target("String list to list[bytes]", CPP, against=CPP_WITHOUT_OBJECTS),
)
ENCODE_HANDLES = (
    _make_speedup_target("Encode a handle list", CPP, each=7, goal=20),
    _make_speedup_target("Encode a handle list"),
)
DECODE_HANDLES = (
    _make_speedup_target("Decode a handle list", CPP, each=2.5, goal=10),
    _make_speedup_target("Decode a handle list"),
)
READ_HANDLES = (
    _make_speedup_target("Decode handles and read every field", PROTOBUF, each=1, goal=2),
    _make_speedup_target("Decode handles and read every field", CPP, against=CPP_WITHOUT_OBJECTS),
)
SERIALIZE = (
    _make_speedup_target("serialize_tensor", TENSORFLOW, mean=10, goal=20),
    _make_speedup_target("serialize_tensor"),
)
PARSE = (
    _make_speedup_target("parse_tensor to an array", TENSORFLOW, mean=5, goal=10),
    _make_speedup_target("parse_tensor to an array"),
)
PREDICT = (
    _make_speedup_target("Predict messages", TENSORFLOW, mean=8, goal=20),
    _make_speedup_target("Predict messages"),
)

TINY = _make_speedup_target("Either way, a tensor of a few elements", TENSORFLOW, each=10, goal=30)
HELPERS = _make_speedup_target("make_tensor_proto, make_ndarray, lists", TENSORFLOW, each=1)
RECORDS = _make_speedup_target("Records and Examples", TENSORFLOW, mean=2, each=1, goal=5)
DEVICE_NAME = _make_speedup_target("DeviceName.parse", TENSORFLOW, each=2, goal=4)
FIND_NEW = _make_speedup_target("KernelRegistry.find, uncached", CPP)
FIND_NEW_TIME = _make_codec_target(
    "KernelRegistry.find, uncached",
    "",
    lambda row: row.seconds * 1e6,
    goal=5,
    cost=True,
    unit=" µs",
)
FIND_CACHED = _make_speedup_target("KernelRegistry.find, cached", CPP)
FIND_GROWTH = _make_slowdown_target(
    "KernelRegistry.find, 11,000 kernels", "110 kernels", OTHER, each=1.2
)
IMPORT = _make_slowdown_target("import tfcore", "import numpy", OTHER, each=1.2, goal=1.05)
THREADS = _make_codec_target(
    "Two threads", "one thread", lambda row: row.get_speedup(OTHER), goal=1.8
)
TIME_GROWTH = _make_slowdown_target(
    "Time for ten times the input", "ten small calls", OTHER, each=1.5, goal=1.1
)
MEMORY_GROWTH = _make_codec_target(
    "Peak for ten times the input", "ten small peaks", each=1.2, cost=True
)
ENCODE_MEMORY = _make_memory_target("Peak when encoding", "the output", each=1.1)
OFFSETS_MEMORY = _make_memory_target("Peak when decoding to StringList", "the offsets", each=1.1)
VIEW_MEMORY = _make_codec_target(
    "Peak when parsing tensor_content",
    "",
    lambda row: row.peak / 1e3,
    each=4,
    cost=True,
    unit=" kB",
)
STREAM_MEMORY = _make_codec_target(
    "Peak when streaming a long file", "a short file", each=1.2, cost=True
)
EXTENDED = _make_speedup_target("Extended suite", FASTEST, goal=1)
