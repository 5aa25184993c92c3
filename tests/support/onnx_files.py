"""ONNX files written as text, and what ONNX Runtime makes of them."""

import os

import numpy as np
import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
onnx = pytest.importorskip("onnx")


def model_of(body, shape, opset=17, **constants):
    """`body` leads from `x` to `y`. A tuple among the constants is the shape of random floats."""
    sizes, rng = ",".join(map(str, ("N", *shape))), np.random.default_rng(0)
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": {opset}]> net (float[{sizes}] x) => (y) {{ {body} }}'
    )
    for name, value in constants.items():
        value = rng.standard_normal(value, np.float32) if isinstance(value, tuple) else value
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return model


def saved(model, folder):
    (path := folder / "model.onnx").write_bytes(model.SerializeToString())
    return path


def run_runtime(path, x):
    """One sample at a time, with each node computed as the file has it."""
    runtime = pytest.importorskip("onnxruntime")
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return np.concatenate([session.run(None, {"x": sample[None]})[0] for sample in x])


def samples(shape, count=3):
    return np.random.default_rng(1).standard_normal((count, *shape), np.float32)
