"""The data that the benchmarks run on. It is random, and the same in every run."""

import functools
import itertools
from pathlib import Path

import numpy as np

import tfcore


def make_generator():
    return np.random.default_rng(0)


def make_strings_with_lengths(lengths):
    """Return strings of random lower-case letters."""
    ends = np.cumsum(lengths).tolist()
    letters = make_generator().integers(ord("a"), ord("z") + 1, ends[-1], np.uint8).tobytes()
    return [letters[start:end] for start, end in itertools.pairwise([0, *ends])]


def make_random_strings(count, min_length, max_length):
    return make_strings_with_lengths(make_generator().integers(min_length, max_length + 1, count))


def make_skewed_texts(count):
    """Return texts of mostly a few bytes, with empty ones and a long tail."""
    lengths = np.minimum(make_generator().pareto(0.9, count) * 3, 400).astype(int)
    return [item.decode() for item in make_strings_with_lengths(lengths)]


def make_non_ascii_texts(count):
    """Return texts that mix in characters of two, three and four bytes."""
    alphabets = "aéöñçb", "абвгде", "名前言葉東京", "a😀b🎉cd"
    tables = [str.maketrans("abcdef", letters) for letters in alphabets]
    items = make_random_strings(count, 2, 50)
    return [item.decode().translate(tables[index % 4]) for index, item in enumerate(items)]


def make_floats(*shape):
    return make_generator().random(shape, np.float32)


def make_integers(low, high, *shape, dtype=np.int64):
    return make_generator().integers(low, high, shape, dtype)


def make_object_array(items):
    return np.fromiter(items, object)


def _make_cached_factory(function, *args):
    return functools.cache(functools.partial(function, *args))


STRINGS = {
    "8 short": _make_cached_factory(make_random_strings, 8, 1, 20),
    "100k tokens": _make_cached_factory(make_random_strings, 100_000, 1, 12),
    "1M tokens": _make_cached_factory(make_random_strings, 1_000_000, 1, 12),
    "400k ids": _make_cached_factory(make_random_strings, 400_000, 36, 36),
    "100k URLs": _make_cached_factory(make_random_strings, 100_000, 20, 120),
    "100k sentences": _make_cached_factory(make_random_strings, 100_000, 30, 400),
    "256 images": _make_cached_factory(make_random_strings, 256, 20_000, 200_000),
}


class StringWorkload:
    """Strings with their encoding. Those that are not `scored` count towards no target."""

    def __init__(self, items, scored=True):
        self.items, self.count, self.scored = items, len(items), scored
        self.data = tfcore.encode_string_list(items)

    def select_targets(self, *targets, at_least=0):
        return targets if self.scored and self.count >= at_least else ()


def read_lines(path):
    """Return the lines of a UTF-8 file as bytes, without line terminators."""
    lines = Path(path).read_text("utf-8-sig").encode().splitlines()
    if not lines:
        raise ValueError("expected at least one line, got an empty file")
    return lines


def make_handles(count, shapes=False):
    """Return handles with distinct names, on eight devices in random order."""
    random = make_generator()
    device_indices, sizes = (
        random.integers(0, 8, count).tolist(),
        random.integers(1, 4096, count).tolist(),
    )
    return [
        tfcore.ResourceHandle(
            f"/job:worker/replica:0/task:{device_index // 2}/device:GPU:{device_index % 2}",
            "localhost",
            f"model/layer_{index}/{'kernel' if index % 2 else 'bias'}",
            0xF23C5122FE0979E5,
            "N10tensorflow3VarE",
            [("float32", [None, size])] if shapes else (),
        )
        for index, (device_index, size) in enumerate(zip(device_indices, sizes, strict=True))
    ]


# name: (the array, the layout that it is parsed from)
TENSORS = {
    "4 floats": (lambda: make_floats(4), "content"),
    "224x224x3 floats": (lambda: make_floats(224, 224, 3), "content"),
    "64 MB of floats": (lambda: make_floats(4000, 4000), "content"),
    "100k bools": (lambda: make_floats(100_000) < 0.5, "content"),
    "100k float_val": (lambda: make_floats(100_000), "fields"),
    "100k int64_val": (lambda: make_integers(0, 50_000, 100_000), "fields"),
    "100k string_val": (lambda: make_object_array(make_random_strings(100_000, 1, 40)), "fields"),
}

PYTHON_VALUES = {
    "list of 4 floats": lambda: make_floats(4).tolist(),
    "300x300 list of floats": lambda: make_floats(300, 300).tolist(),
    "300x300 list of ints": lambda: make_integers(0, 50_000, 300, 300).tolist(),
    "list of 100k str": lambda: [item.decode() for item in make_random_strings(100_000, 1, 40)],
}

PREDICT_INPUTS = {
    "4 small features": lambda: {
        "age": make_floats(1),
        "clicks": make_integers(0, 1000, 1, 8),
        "embedding": make_floats(1, 16),
        "country": make_object_array([b"nl"]),
    },
    "1 image": lambda: {"image": make_floats(1, 224, 224, 3)},
    "32x128 tokens": lambda: {
        "ids": make_integers(0, 50_000, 32, 128),
        "mask": make_integers(0, 2, 32, 128, dtype=np.int32),
    },
    "256 sentences": lambda: {"text": make_object_array(make_random_strings(256, 30, 400))},
}

PREDICT_OUTPUTS = {
    "1 score": lambda: {"score": make_floats(1, 1)},
    "32x1000 logits": lambda: {
        "logits": make_floats(32, 1000),
        "classes": make_integers(0, 1000, 32),
    },
    "256x768 embeddings": lambda: {"embeddings": make_floats(256, 768)},
}

RECORDS = {
    "100k of 150 B": lambda: make_random_strings(100_000, 100, 200),
    "300 of 150 kB": lambda: make_random_strings(300, 100_000, 200_000),
}


def make_tabular_examples(count):
    """Return the features of Examples that take about 150 bytes."""
    random = make_generator()
    return [
        {
            "label": random.integers(0, 1000, 1),
            "ids": random.integers(0, 50_000, random.integers(4, 13)),
            "weights": random.random(8, np.float32),
            "query": [query],
        }
        for query in make_random_strings(count, 10, 40)
    ]


def make_image_examples(count):
    """Return the features of Examples that take about 150 kB."""
    random = make_generator()
    return [
        {
            "label": random.integers(0, 1000, 1),
            "box": random.random(4, np.float32),
            "image": [image],
        }
        for image in make_random_strings(count, 100_000, 200_000)
    ]


EXAMPLES = {
    "10k of 150 B": lambda: make_tabular_examples(10_000),
    "256 of 150 kB": lambda: make_image_examples(256),
}


def as_columns(examples):
    """Return each feature's values and row splits, as parsing the batch should return them."""
    columns = {}
    for name in examples[0]:
        rows = [example[name] for example in examples]
        text = isinstance(rows[0], list)
        values = (
            make_object_array(itertools.chain.from_iterable(rows)) if text else np.concatenate(rows)
        )
        columns[name] = values, np.cumsum([0, *map(len, rows)])
    return columns
