"""What a Keras file says of any layer or model."""

from __future__ import annotations

from typing import Any

#: A layer or a model as Keras describes it: its `class_name`, its `config` and more.
Entry = dict[str, Any]
MODELS = ("Sequential", "Functional", "Model")


def name_of(entry: Entry) -> str:
    """That of an operation such as `x + y` is not in its `config`."""
    return str(entry.get("name") or entry["config"]["name"])


def layers_of(model: Entry) -> list[Entry]:
    config = model["config"]
    return list(config if isinstance(config, list) else config["layers"])  # a list before 2.2.3


def is_frozen(entry: Entry) -> bool:
    config = entry["config"] if isinstance(entry["config"], dict) else {}
    wraps_frozen = kind_of(entry) == "Bidirectional" and is_frozen(config["layer"])
    return wraps_frozen or not config.get("trainable", True)


def kind_of(entry: Entry) -> str:
    """The class's name. One that is not among Keras's layers comes with its module."""
    name, module = entry["class_name"], entry.get("module", "keras") or "custom"
    parts = module.split(".")
    is_layer = "ops" not in parts or name in ("Add", "Multiply")  # those of x + y and x * y
    return f"{name}" if parts[0] in ("keras", "tf_keras") and is_layer else f"{module}.{name}"
