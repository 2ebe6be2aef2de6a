"""Trains a JAX model on a 3:1 mixture of two TFRecord datasets, which Grain shuffles and mixes.

python examples/jax_grain_mixture.py
"""

import functools
import itertools
import tempfile
from typing import Any

import grain
import jax
import jax.numpy as jnp
import numpy as np

from tfcore.records import FixedLenFeature, RecordSequence, parse_examples, write_examples

FEATURES = {
    "x": FixedLenFeature([3], "float32"),
    "y": FixedLenFeature([], "float32"),
    "source_id": FixedLenFeature([], "int32"),
}
TRUE_WEIGHTS = np.array([1, -2, 3], np.float32)


def write_source(directory: str, source_id: int, record_count: int) -> RecordSequence:
    """Write one synthetic dataset, and return its records."""
    x = np.random.default_rng(source_id).normal(size=(record_count, 3)).astype(np.float32)
    table = {"x": x, "y": x @ TRUE_WEIGHTS, "source_id": np.full(record_count, source_id)}
    write_examples(table, f"{directory}/{source_id}/train@2")
    return RecordSequence(f"{directory}/{source_id}")


@jax.jit  # type: ignore[untyped-decorator]
def update_weights(weights: Any, x: Any, y: Any) -> Any:
    """Take one step of gradient descent on the mean squared error."""
    return weights - 0.1 * jax.grad(lambda w: jnp.mean((x @ w - y) ** 2))(weights)


with tempfile.TemporaryDirectory() as directory:
    sources = [write_source(directory, 0, 2000), write_source(directory, 1, 300)]
    datasets = [grain.MapDataset.source(records).shuffle(seed=0).repeat() for records in sources]
    # Grain's default batch_fn would stack the records in an array that strips trailing zero bytes.
    parse_batch = functools.partial(parse_examples, features=FEATURES)
    batches = grain.MapDataset.mix(datasets, weights=[3, 1]).batch(32, batch_fn=parse_batch)

    weights, source_counts = jnp.zeros(3), np.zeros(2, int)
    for batch in itertools.islice(batches, 50):
        weights = update_weights(weights, batch["x"], batch["y"])
        source_counts += np.bincount(batch["source_id"], minlength=2)

print("records of each source:", source_counts.tolist())
print("weights:", [round(weight, 2) for weight in weights.tolist()])
