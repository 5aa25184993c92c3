"""Writes small model files as Keras 2 and 3 do, in both containers."""

import io
import json
import zipfile
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pytest

h5py = pytest.importorskip("h5py")

STYLES = [(2, ".h5"), (3, ".h5"), (2, ".keras"), (3, ".keras")]
GROUPS = {
    "BatchNormalization": "batch_normalization",
    "Conv1DTranspose": "conv1d_transpose",
    "Conv2DTranspose": "conv2d_transpose",
    "DepthwiseConv2D": "depthwise_conv2d",
    "LayerNormalization": "layer_normalization",
    "SeparableConv1D": "separable_conv1d",
}


@dataclass
class Layer:
    kind: str
    config: dict
    weights: tuple = ()
    #: In a functional model, the places of the layers that it reads. The input is at 0.
    reads: tuple = ()
    #: Those of a model.
    layers: list = field(default_factory=list)
    extra: dict = field(default_factory=dict)


def layer(kind, *weights, reads=(), **config):
    return Layer(kind, config, weights, reads)


def model(shape, *layers):
    """It is functional if a layer says what it reads."""
    kind = "Functional" if any(each.reads for each in layers) else "Sequential"
    return Layer(kind, {}, layers=[Layer("InputLayer", {"shape": shape}), *layers])


def described(item, version, suffix, name="m"):
    config = {"name": name, "dtype": "float32", **item.config}
    if item.kind == "InputLayer":
        config["batch_input_shape" if version == 2 else "batch_shape"] = [
            None,
            *config.pop("shape"),
        ]
    if item.layers:
        names = [f"{name}_{place}" for place in range(len(item.layers))]
        config["layers"] = []
        for place, inner in enumerate(item.layers):
            entry = described(inner, version, suffix, names[place])
            if item.kind == "Functional":
                sources = [names[source] for source in inner.reads or [place - 1]]
                calls = [_call(sources, version)] if place else []
                entry = {"name": names[place], "inbound_nodes": calls} | entry
            config["layers"].append(entry)
        if item.kind == "Functional":
            config |= {"input_layers": [[names[0], 0, 0]], "output_layers": [[names[-1], 0, 0]]}
    module = {"module": "keras.layers"} if suffix == ".keras" else {}
    return {"class_name": item.kind, "config": config, **module, **item.extra}


def _call(sources, version):
    if version == 2:
        return [[name, 0, 0, {}] for name in sources]
    tensors = [
        {"class_name": "__keras_tensor__", "config": {"keras_history": [name, 0, 0]}}
        for name in sources
    ]
    return {"args": tensors if len(tensors) == 1 else [tensors], "kwargs": {"mask": None}}


def _listed(item, name):
    """Each weight with its name, and whether it is a statistic."""
    for number, weight in enumerate(item.weights):
        yield f"{name}/w{9 - number}:0", weight, item.kind == "BatchNormalization" and number > 1
    for place, inner in enumerate(item.layers):
        yield from _listed(inner, f"{name}_{place}")


def _numbered(item, group):
    parts = {"GRU": ["cell/"], "LSTM": ["cell/"]}.get(item.kind, [""])
    if item.kind == "Bidirectional":
        parts = ["forward_layer/cell/", "backward_layer/cell/"]
    each = len(item.weights) // len(parts)
    for number, weight in enumerate(item.weights):
        group[f"{parts[number // each]}vars/{number % each}"] = weight
    counts = Counter()
    for inner in item.layers:
        name = GROUPS.get(inner.kind, inner.kind.lower())
        suffix = f"_{counts[name]}" if counts[name] else ""
        _numbered(inner, group.create_group(f"layers/{name}{suffix}"))
        counts[name] += 1


def write(folder, item, version=3, suffix=".h5", change=lambda file: None):
    """`change` gets the HDF5 file before it is closed."""
    path, buffer = folder / f"model{suffix}", io.BytesIO()
    text = json.dumps(described(item, version, suffix))
    with h5py.File(buffer, "w") as file:
        if suffix == ".h5":
            file.attrs.update(model_config=text, keras_version=f"{version}.4.0")
            for place, inner in enumerate(item.layers):
                group = file.create_group(f"model_weights/m_{place}")
                weights = sorted(_listed(inner, f"m_{place}"), key=lambda weight: weight[2])
                group.attrs["weight_names"] = [name.encode() for name, *_ in weights]
                for name, weight, _ in weights:
                    group[name] = weight
        else:
            _numbered(item, file)
        change(file)
    if suffix == ".h5":
        path.write_bytes(buffer.getvalue())
        return path
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("metadata.json", json.dumps({"keras_version": f"{version}.4.0"}))
        archive.writestr("config.json", text)
        archive.writestr("model.weights.h5", buffer.getvalue())
    return path


def small_model():
    rng = np.random.default_rng(0)
    return model(
        (6, 2),
        layer(
            "Conv1D",
            *(rng.standard_normal(shape, np.float32) for shape in ((3, 2, 4), 4)),
            filters=4,
            kernel_size=[3],
            padding="same",
            activation="relu",
        ),
        layer("MaxPooling1D", pool_size=[2], strides=[2], padding="valid"),
        layer("Flatten"),
        layer(
            "Dense",
            *(rng.standard_normal(shape, np.float32) for shape in ((12, 2), 2)),
            units=2,
            activation="softmax",
        ),
    )
