"""Writes the golden files of tables and SequenceExamples from TensorFlow's own message classes.

Run `python -m tests.records.write_table_golden`. The inputs are synthetic; tfcore is not used.
"""

from tests import golden

TABLES = {
    "scalars": {"id": [0, -1, 2**63 - 1], "x": [0.5, -0.0, 1e-3], "name": [b"", b"a\0", b"\xff"]},
    "nulls": {"id": [None, 300, None], "x": [2.5, None, None], "name": [None, b"", None]},
    "lists": {
        "ids": [[1, 128, 2**28], [], None],
        "xs": [[], [0.25] * 40, [1.5]],
        "words": [None, [b"a", b"", b"w" * 200], []],
    },
    "names": {name: [1] for name in ["b", "a", "ab", "", "é", "n" * 60, "n" * 130]},
    "sizes": {"text": [b"x" * size for size in (*range(20), *range(105, 132), 1000)]},
}
SEQUENCES = {
    "nothing": ({}, {}),
    "context only": ({"id": [7], "tags": [b"a", b"b"]}, {}),
    "lists only": ({}, {"b": [[1], [2, -3]], "a": [[0.5]], "ab": [[b""], [b"x" * 130, b"y"]]}),
    "empty steps": ({"x": [1.5]}, {"x": [[], [4], None], "none": []}),
}


def make_feature(train, values, column):
    """Return the Feature for one row. If `values` is empty, `column` determines the kind."""
    if values is None:
        return train.Feature()
    first_value = next(value for row_value in column for value in as_list(row_value))
    field, message = {
        int: ("int64_list", train.Int64List),
        float: ("float_list", train.FloatList),
        bytes: ("bytes_list", train.BytesList),
    }[type(first_value)]
    return train.Feature(**{field: message(value=as_list(values))})


def as_list(row_value):
    return row_value if isinstance(row_value, list) else [] if row_value is None else [row_value]


def serialize_table(train, columns):
    """Return the Example of each row."""
    records = []
    for row in zip(*columns.values(), strict=True):
        features = {
            name: make_feature(train, row_value, column)
            for (name, column), row_value in zip(columns.items(), row, strict=True)
            if row_value is not None
        }
        example = train.Example(features=train.Features(feature=features))
        records.append(example.SerializeToString(deterministic=True))
    return records


def serialize_sequence(train, context, lists):
    features = {name: make_feature(train, values, [values]) for name, values in context.items()}
    steps = {
        name: train.FeatureList(feature=[make_feature(train, step, column) for step in column])
        for name, column in lists.items()
    }
    return train.SequenceExample(
        context=train.Features(feature=features),
        feature_lists=train.FeatureLists(feature_list=steps),
    ).SerializeToString(deterministic=True)


def render_golden_files(train):
    """Return the text of each golden file."""
    tables = [
        {"name": name, "columns": columns, "records": serialize_table(train, columns)}
        for name, columns in TABLES.items()
    ]
    sequences = [
        {
            "name": name,
            "context": pair[0],
            "lists": pair[1],
            "data": serialize_sequence(train, *pair),
        }
        for name, pair in SEQUENCES.items()
    ]
    return {
        golden.DIRECTORY / f"{subject}.txt": "".join(f"{row!a}\n" for row in rows)
        for subject, rows in [("written_tables", tables), ("written_sequence_examples", sequences)]
    }


if __name__ == "__main__":
    import tensorflow as tf

    for path, text in render_golden_files(tf.train).items():
        path.write_text(text, "ascii")
