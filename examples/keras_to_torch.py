"""Loads a Keras model's checkpoint into a PyTorch module, without TensorFlow.

python examples/keras_to_torch.py CHECKPOINT INPUTS.npy OUTPUTS.npy

The model is Keras's Sequential of Conv2D(4, 3, activation="relu"), BatchNormalization, Flatten and
Dense(3), for images of 8 x 8 x 1, with layers named "conv", "norm" and "dense". CHECKPOINT may be
from `tf.train.Checkpoint(model=model).save(...)`, or the directory that `model.export` wrote.
"""

import sys

import numpy as np
import torch
from torch import nn

from tfcore import Tensor
from tfcore.checkpoint import load_checkpoint


class Model(nn.Module):  # type: ignore[misc]
    """The same layers in PyTorch."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(1, 4, 3)
        self.norm = nn.BatchNorm2d(4, eps=1e-3)  # Keras's default epsilon.
        self.dense = nn.Linear(6 * 6 * 4, 3)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """Accept channels-last `images`, and flatten in channels-last order, as Keras does."""
        feature_maps = self.norm(self.conv(images.permute(0, 3, 1, 2)).relu())
        return self.dense(feature_maps.permute(0, 2, 3, 1).flatten(1))


TORCH_NAMES = {
    "kernel": "weight",
    "bias": "bias",
    "gamma": "weight",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}
# By rank. PyTorch stores a kernel's output channels first, and Keras last.
TORCH_AXES = {1: (0,), 2: (1, 0), 4: (3, 2, 0, 1)}


def load_model(path: str) -> Model:
    """Return the module with the weights of the checkpoint at `path`. All must be present."""
    with load_checkpoint(path) as checkpoint:
        weights = checkpoint.get_weights()
    state_dict = {}
    for name, array in weights.items():
        *_, layer_name, weight_name = name.split("/")  # For example, "sequential/conv/kernel".
        tensor = torch.from_dlpack(Tensor(array))  # `torch.from_numpy` rejects bfloat16.
        torch_name = f"{layer_name}.{TORCH_NAMES[weight_name]}"
        state_dict[torch_name] = tensor.permute(TORCH_AXES[array.ndim])
    model = Model()
    model.load_state_dict(state_dict)
    model.eval()
    return model


if __name__ == "__main__":
    checkpoint_path, input_path, output_path = sys.argv[1:]
    with torch.no_grad():
        outputs = load_model(checkpoint_path)(torch.from_numpy(np.load(input_path)))
    np.save(output_path, outputs.numpy())
