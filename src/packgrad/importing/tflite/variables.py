"""What the variables of a TensorFlow Lite file hold before and after one run."""

from __future__ import annotations

from packgrad.core.errors import FileFormatError
from packgrad.importing.graph import Node, Value, Variable
from packgrad.importing.tflite.file import Operator

#: CALL_ONCE only gives variables their first values, of which a full window has none left.
VARIABLE_OPERATORS = ("ASSIGN_VARIABLE", "CALL_ONCE", "READ_VARIABLE", "VAR_HANDLE")

#: A container, and a name in it.
Key = tuple[bytes, bytes]


class Variables:
    def __init__(self) -> None:
        self._keys: dict[int, Key] = {}
        self._before: dict[Key, Value] = {}
        self._latest: dict[Key, Value] = {}

    def follow(self, operator: Operator) -> list[Node]:
        """Takes one of `VARIABLE_OPERATORS`, in the file's order."""
        if operator.name == "VAR_HANDLE":
            options = operator.options("VarHandleOptions")
            key = (options.Container() or b"", options.SharedName() or b"")
            self._keys[operator.outputs[0]] = key
        elif operator.name == "ASSIGN_VARIABLE":
            self._latest[self._key(operator)] = operator.file.value(operator.inputs[1])
        elif operator.name == "READ_VARIABLE":
            key, value = self._key(operator), operator.file.value(operator.outputs[0])
            if latest := self._latest.get(key):
                return [Node("reshape", [latest], value, {"shape": value.shape}, operator.name)]
            self._before[key] = self._latest[key] = value
        return []

    def carried_over(self) -> list[Variable]:
        return [
            Variable(repr(key[1][:60].decode(errors="replace")), before, self._latest[key])
            for key, before in self._before.items()
        ]

    def _key(self, operator: Operator) -> Key:
        if operator.inputs[0] not in self._keys:
            raise FileFormatError(f"{operator.name} has no VAR_HANDLE before it")
        return self._keys[operator.inputs[0]]
