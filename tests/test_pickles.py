"""Pickles written by any release must remain loadable."""

import copy
import io
import pickle
import subprocess
import sys

import numpy as np
import pytest

import tfcore
import tfcore.pickling
from tests import pickles
from tests.public import PUBLIC_OBJECTS

STORED_PICKLES = pickles.load_stored_pickles()


def get_comparable_state(value):
    """Return a comparable representation of `value`, whose class may not define `__eq__`."""
    if isinstance(value, Exception):
        return str(value), getattr(value, "offset", None)
    if isinstance(value, tfcore.EagerTensorHandle):
        return value.tensor, value.device, value.ref_count
    if isinstance(value, tfcore.GraphTensorHandle):
        return value.dtype, value.shape, value.name, value.ref_count
    if isinstance(value, tfcore.BaseKernelFallbackTensor):
        return value.tensor
    if isinstance(value, tfcore.KernelRegistry):
        return list(value), value.find("Abs", "CPU", {"T": "int32"})(-3)
    if isinstance(value, np.ndarray):
        return value.dtype, value.tolist()
    if isinstance(value, tfcore.Ragged):
        return [(type(part), get_comparable_state(part)) for part in value]
    if isinstance(value, dict):
        return {key: (type(item), get_comparable_state(item)) for key, item in value.items()}
    return value


@pytest.mark.parametrize(
    ("name", "data"),
    [
        pytest.param(name, data, id=f"{release}-{name}-{n}")
        for release, name, n, data in STORED_PICKLES
    ],
)
def test_stored_pickle_loads_expected_value(name, data):
    restored, value = pickle.loads(data), pickles.VALUES[name]()
    assert type(restored) is type(value)
    assert get_comparable_state(restored) == get_comparable_state(value)


def test_stored_pickles_load_in_new_process():
    script = "import pickle, sys; print(len([*map(pickle.loads, pickle.load(sys.stdin.buffer))]))"
    payload = pickle.dumps([data for *_, data in STORED_PICKLES])
    assert int(subprocess.check_output([sys.executable, "-c", script], input=payload)) > 100


class PublicOnlyUnpickler(pickle.Unpickler):
    def find_class(self, module, name):
        assert not (module.startswith("tfcore") and "._" in module), (module, name)
        return super().find_class(module, name)


@pytest.mark.parametrize("name", pickles.VALUES)
def test_pickled_value_names_no_private_module(name):
    value = pickles.VALUES[name]()
    copies = [copy.copy(value), copy.deepcopy(value)]
    for protocol in pickles.PROTOCOLS:
        copies.append(PublicOnlyUnpickler(io.BytesIO(pickle.dumps(value, protocol))).load())
    for restored in copies:
        assert type(restored) is type(value)
        assert get_comparable_state(restored) == get_comparable_state(value)


@pytest.mark.parametrize("name", PUBLIC_OBJECTS)
def test_public_object_pickles_by_reference(name):
    value = PUBLIC_OBJECTS[name]
    # pickle offers no hook for a reference to a class, which always names the defining module.
    unpickler = pickle.Unpickler if isinstance(value, type) else PublicOnlyUnpickler
    assert unpickler(io.BytesIO(pickle.dumps(value))).load() is value


def test_unpickler_migrates_ragged_of_protocol_1():
    data = bytes.fromhex(  # written by 0.2.0
        "5d71002863636f70795f7265670a5f7265636f6e7374727563746f720a710128637466636f72652e72616767"
        "65640a5261676765640a7102635f5f6275696c74696e5f5f0a7475706c650a710328636e756d70792e5f636f"
        "72652e6d756c746961727261790a5f7265636f6e7374727563740a710428636e756d70790a6e646172726179"
        "0a7105284b00747106635f636f646563730a656e636f64650a710728580100000062710858060000006c6174"
        "696e31710974710a52710b74710c52710d284b01284b0174710e636e756d70790a64747970650a710f285802"
        "000000753171104930300a4930310a747111527112284b0358010000007c71134e4e4e4affffffff4affffff"
        "ff4b00747114624930300a68072858010000000571156809747116527117747118626804286805284b007471"
        "19680b74711a52711b284b01284b0274711c68124930300a68072858020000000001711d680974711e52711f"
        "74712062747121747122527123680128637466636f72652e73686170650a4474797065416e6453686170650a"
        "71246803284b014e747125747126527127652e"
    )
    ragged, named_tuple = tfcore.pickling.Unpickler(io.BytesIO(data)).load()
    assert (type(ragged), ragged.tolist()) == (tfcore.Ragged, [[5]])
    assert named_tuple == tfcore.DtypeAndShape(1, None)
