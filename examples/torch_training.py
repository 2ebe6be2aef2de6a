"""Trains a classifier with DistributedDataParallel, and resumes on any number of ranks.

    python examples/torch_training.py DIRECTORY --ranks 2    # Kill it at any time, and then:
    python examples/torch_training.py DIRECTORY --ranks 3

The first run writes synthetic records to DIRECTORY, which also holds the checkpoint.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import distributed, nn
from torch.utils.data import DataLoader

from tfcore.records import Dataset, write_examples

EPOCHS, RECORD_COUNT, GLOBAL_BATCH_SIZE, CHECKPOINT_INTERVAL = 2, 1000, 48, 5


def add_noise(batch: dict[str, Any], rng: np.random.Generator) -> dict[str, Any]:
    """Augment a batch. This runs on the dataset's threads."""
    return batch | {"x": batch["x"] + rng.normal(0, 0.01, batch["x"].shape).astype(np.float32)}


def train(rank: int, arguments: argparse.Namespace, rendezvous_url: str) -> None:
    """Train one rank, from the checkpoint if there is one."""
    distributed.init_process_group("gloo", rendezvous_url, world_size=arguments.ranks, rank=rank)
    dataset = Dataset(
        arguments.directory / "data",
        batch_size=GLOBAL_BATCH_SIZE // arguments.ranks,
        shuffle=True,
        shard=(rank, arguments.ranks),
        transform=add_noise,
        index_cache=arguments.directory / "cache",
    ).to_torch()
    model = nn.parallel.DistributedDataParallel(nn.Linear(8, 2))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5, momentum=0.5)
    objects = {"model": model, "optimizer": optimizer, "dataset": dataset}
    checkpoint_path, step = arguments.directory / "checkpoint.pt", 0
    if checkpoint_path.exists():
        checkpoint = torch.load(checkpoint_path)
        step = checkpoint["step"]
        for name, value in objects.items():
            value.load_state_dict(checkpoint[name])

    for epoch in range(dataset.state_dict()["epoch"], EPOCHS):
        dataset.set_epoch(epoch)
        for batch in DataLoader(dataset, batch_size=None):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(batch["x"]), batch["label"])
            loss.backward()
            optimizer.step()
            step += 1
            ids = ",".join(map(str, batch["id"].tolist()))
            print(
                f"{epoch=} {step=} {rank=} loss={loss.item():.3f} ids={ids}\n", end="", flush=True
            )
            if rank == 0 and step % CHECKPOINT_INTERVAL == 0:
                # The dataset's state is equal on every rank, so one rank saves it.
                checkpoint = {name: value.state_dict() for name, value in objects.items()}
                torch.save(checkpoint | {"step": step}, f"{checkpoint_path}.tmp")
                os.replace(f"{checkpoint_path}.tmp", checkpoint_path)
            time.sleep(arguments.delay)
    distributed.barrier()
    distributed.destroy_process_group()


def main() -> None:
    """Write the records if necessary, and start one process for each rank."""
    parser = argparse.ArgumentParser(description="Train on TFRecord files with several ranks.")
    parser.add_argument("directory", type=Path)
    parser.add_argument("--ranks", type=int, default=2, help="a divisor of 48")
    parser.add_argument("--delay", type=float, default=0.1, help="seconds to sleep after a step")
    arguments = parser.parse_args()
    if not any(arguments.directory.glob("data/train-*")):
        x = np.random.default_rng(0).normal(size=(RECORD_COUNT, 8)).astype(np.float32)
        table = {"id": np.arange(RECORD_COUNT), "x": x, "label": (x.sum(1) > 0).astype(np.int64)}
        write_examples(table, arguments.directory / "data" / "train@7")
    with tempfile.TemporaryDirectory(dir=arguments.directory.resolve()) as rendezvous_directory:
        url = Path(rendezvous_directory, "rendezvous").as_uri()
        torch.multiprocessing.start_processes(
            train, (arguments, url), arguments.ranks, start_method="fork"
        )


if __name__ == "__main__":
    main()
