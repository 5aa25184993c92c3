"""What a layer is, and how layers are found."""

from packgrad.registry.capabilities import Capabilities
from packgrad.registry.discovery import get, names, register
from packgrad.registry.layer import Layer
from packgrad.registry.parameter import Parameter
from packgrad.registry.precision import Precision
from packgrad.registry.tape import Tape, Wire

__all__ = [
    "Capabilities",
    "Layer",
    "Parameter",
    "Precision",
    "Tape",
    "Wire",
    "get",
    "names",
    "register",
]
