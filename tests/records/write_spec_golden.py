"""Writes tests/data/golden/specs.txt: TensorFlow's result for each case in spec_cases.py."""

from tests import golden
from tests.records.spec_cases import iter_example_cases, iter_list_cases, parse_with_tensorflow

PATH = golden.DIRECTORY / "specs.txt"


def make_golden_text(tf):
    rows = [
        {"name": f"feature: {name}", "result": parse_with_tensorflow(tf, batch, {"x": spec})}
        for name, spec, batch in iter_example_cases()
    ]
    rows += [
        {"name": f"list: {name}", "result": parse_with_tensorflow(tf, batch, {}, {"x": spec})}
        for name, spec, batch in iter_list_cases()
    ]
    return "".join(f"{row!a}\n" for row in rows)


if __name__ == "__main__":
    import tensorflow

    PATH.write_text(make_golden_text(tensorflow), "ascii")
