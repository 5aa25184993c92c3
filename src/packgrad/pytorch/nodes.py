"""One node of a traced graph: its name, and how PyTorch runs it."""

from __future__ import annotations

from typing import Any

import torch
from torch import fx


def name_of(node: fx.Node) -> str:
    """An operator of an exported program goes without its overload: "add", not "add.Tensor"."""
    target = getattr(node.target, "overloadpacket", node.target)
    return str(getattr(target, "__name__", target))


def run_node(node: fx.Node, args: Any, kwargs: Any, predicting: bool) -> Any:
    target: Any = node.target
    if node.op == "output":
        return args[0]
    if node.op == "get_attr":
        tensor: torch.Tensor = node.meta["tensor"]
        return tensor.clone()
    if node.op == "call_method":
        return getattr(args[0], target)(*args[1:], **kwargs)
    if node.op == "call_function":
        if predicting and name_of(node).startswith("dropout"):
            return args[0] if args else kwargs["input"]
        return target(*args, **kwargs)
    module = node.meta["module"]
    modes = {part: part.training for part in module.modules()}
    for part in modes if predicting else ():
        part.training = False
    try:
        return module(*args, **kwargs)
    finally:
        for part, mode in modes.items():
            part.training = mode
