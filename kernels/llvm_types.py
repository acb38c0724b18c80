"""What Numba hands to the functions that define an instruction of our own."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from llvmlite import ir
from numba import types
from numba.core import base, typing

Type: TypeAlias = types.Type
Signature: TypeAlias = typing.Signature
Context: TypeAlias = base.BaseContext
Builder: TypeAlias = ir.IRBuilder
Value: TypeAlias = ir.Value
Values: TypeAlias = Sequence[Value]
# The signature for some argument types, and the function that emits the code.
Typed: TypeAlias = tuple[Signature, Callable[[Context, Builder, Signature, Values], Value | None]]
