"""Hypothesis strategies for tables of Python values, and an oracle for their Examples."""

from hypothesis import strategies as st

from tests.records.support import encode_example, encode_floats, encode_ints, encode_strings

_INTEGERS = st.integers(-(2**63), 2**63 - 1) | st.integers(0, 2**29) | st.integers(0, 200)
_STRINGS = st.binary(max_size=20) | st.integers(90, 140).map(bytes)
_SCALARS = [_INTEGERS, st.floats(width=32, allow_nan=False), _STRINGS]


@st.composite
def columns(draw, row_count):
    """Scalars or lists of one kind, with nulls. At least one value determines the kind."""
    scalars = draw(st.sampled_from(_SCALARS))
    if draw(st.booleans()):
        rows, nonempty_rows = scalars, scalars
    else:
        rows, nonempty_rows = (
            st.lists(scalars, max_size=6),
            st.lists(scalars, min_size=1, max_size=6),
        )
    column = draw(st.lists(st.none() | rows, min_size=row_count, max_size=row_count))
    column[draw(st.integers(0, row_count - 1))] = draw(nonempty_rows)
    return column


def tables():
    names = st.text("abé", max_size=3) | st.integers(30, 130).map("n".__mul__)
    return st.integers(1, 8).flatmap(
        lambda row_count: st.dictionaries(names, columns(row_count), min_size=1, max_size=4)
    )


def make_expected_examples(table):
    """Return the serialized Examples for a dict of lists. Each list needs at least one value."""

    def as_list(row):
        return row if isinstance(row, list) else [row]

    def get_sort_key(name):  # protobuf sorts a key after the keys that it is a prefix of.
        return (*name.encode(), 256)

    feature_encoders = {}
    for name, column in table.items():
        first_value = next(value for row in column if row is not None for value in as_list(row))
        feature_encoders[name] = {int: encode_ints, bool: encode_ints, float: encode_floats}.get(
            type(first_value), encode_strings
        )
    names = sorted(table, key=get_sort_key)
    return [
        encode_example(
            *(
                (name, feature_encoders[name](*as_list(value)))
                for name, value in zip(names, row, strict=True)
                if value is not None
            )
        )
        for row in zip(*map(table.get, names), strict=True)
    ]
