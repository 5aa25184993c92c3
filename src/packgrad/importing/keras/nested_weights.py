"""An .h5 file has one list of weights for all the layers of a nested model. This shares it out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice

from packgrad.importing.graph import UnsupportedError
from packgrad.importing.keras.entries import MODELS, Entry, is_frozen, kind_of, layers_of, name_of


def shares_of(outermost: Entry, names: Sequence[str]) -> dict[int, list[str]]:
    """The names of each layer's weights, by the `id` of its entry.

    A weight is mostly named after its layer. But layers of different models may share a name, and
    one may be renamed after its weights are made. Then only the order tells.
    """
    if kind_of(outermost) not in MODELS:
        return {id(outermost): list(names)}
    layers = list(_layers_in(outermost, False))
    named = {id(own): [n for n in names if f"/{name_of(own)}/" in f"/{n}"] for own, _ in layers}
    if sorted(name for share in named.values() for name in share) == sorted(names):
        return named
    shares = _in_order(layers, names)
    if shares != _in_order([(layer, is_frozen(layer)) for layer, _ in layers], names):
        # Keras's releases order the weights of such a layer differently.
        raise UnsupportedError(
            f"packgrad cannot tell the weights of {name_of(outermost)!r} apart, since their names "
            "do not, and a frozen model holds a trainable layer; save it as a .keras file"
        )
    return shares


def _layers_in(entry: Entry, frozen: bool) -> Iterator[tuple[Entry, bool]]:
    """Each that is no model, and whether it or a model around it is frozen."""
    frozen = frozen or is_frozen(entry)
    if kind_of(entry) not in MODELS:
        yield entry, frozen
        return
    for layer in layers_of(entry):
        yield from _layers_in(layer, frozen)


def _in_order(layers: Sequence[tuple[Entry, bool]], names: Sequence[str]) -> dict[int, list[str]]:
    """Keras lists the weights that train, layer by layer, and then all the others likewise."""
    counts = {}
    for layer, frozen in layers:
        learned, statistics = _counts(layer)
        counts[id(layer)] = (0, learned + statistics) if frozen else (learned, statistics)
    split = len(names) - sum(others for _, others in counts.values())
    first, second = iter(names[:split]), iter(names[split:])
    return {
        key: [*islice(first, training), *islice(second, others)]
        for key, (training, others) in counts.items()
    }


def _counts(layer: Entry) -> tuple[int, int]:
    """How many weights it learns, and how many statistics it keeps."""
    kind, config = kind_of(layer), layer["config"]
    if kind == "Bidirectional":
        directions = config["layer"], config.get("backward_layer") or config["layer"]
        return sum(_counts(direction)[0] for direction in directions), 0
    if kind == "Normalization":
        return 0, 3 if config.get("mean") is None else 0
    if kind in ("BatchNormalization", "LayerNormalization"):
        learned = config.get("scale", True) + config.get("center", True)
        return learned, 2 if kind == "BatchNormalization" else 0
    if kind in ("GRU", "LSTM") or kind.startswith("SeparableConv"):
        return 2 + config.get("use_bias", True), 0
    if kind == "Dense" or "Conv" in kind:
        return 1 + config.get("use_bias", True), 0
    return 0, 0
