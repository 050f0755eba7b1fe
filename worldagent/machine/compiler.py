"""torch.compile, as this project uses it."""

import os
import shutil
import sys
from collections.abc import Callable
from typing import Any

import torch

Function = Callable[..., Any]


def find_cpp_compiler() -> str | None:
    return shutil.which(os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++"))


def compile_function(function: Function) -> Function:
    # Eager's random numbers, so that compiled and eager updates can be compared.
    return torch.compile(function, fullgraph=True, dynamic=False, options={"fallback_random": True})
