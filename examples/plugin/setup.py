"""Compiles the kernels against the .pxd files of the installed packgrad."""

from Cython.Build import cythonize
from setuptools import setup

setup(ext_modules=cythonize("src/packgrad_activations/_kernels.pyx", build_dir="build/cython"))
