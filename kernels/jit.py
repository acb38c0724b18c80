"""How every kernel is compiled and cached."""

import hashlib
import pickle
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import TypeVar, cast

import numba
from numba.core import event, serialize
from numba.core.base import BaseContext
from numba.core.caching import CacheImpl, NullCache
from numba.core.codegen import Codegen
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys

from compressor import storage, telemetry
from compressor.errors import require

require(
    not numba.config.DISABLE_JIT,
    "NUMBA_DISABLE_JIT is set, but entropy-window's kernels run only when compiled; unset it",
)

F = TypeVar("F", bound=Callable[..., object])
_HASH_LETTERS = 16


class _Compiling(event.Listener):  # type: ignore[misc]
    """Emits a span for the time that Numba compiles or loads kernels, which is no shard's fault."""

    _thread = threading.local()

    def on_start(self, _: object) -> None:
        vars(self._thread).setdefault("starts", []).append(time.time())

    def on_end(self, _: object) -> None:
        starts = vars(self._thread).get("starts") or [time.time()]
        began = starts.pop()
        if not starts:  # else it is part of compiling a caller
            telemetry.emit(telemetry.Span("compiling", began, time.time() - began))


event.register("numba:compiler_lock", _Compiling())


@cache
def _source_hash() -> str:
    """Of all kernels together, since one holds the code and constants of others."""
    files = sorted(Path(__file__).parent.glob("*.py"))
    return _short_hash(numba.__version__.encode() + b"".join(map(Path.read_bytes, files)))


def _short_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:_HASH_LETTERS]


@cache
def _folders() -> list[Path]:
    """Where Numba keeps kernels: NUMBA_CACHE_DIR if it is set; else beside the source, and then in
    the user's cache. All are read, and the first that can be written is."""
    named, *usual = (
        Path(locator(_short_hash, __file__).get_cache_path())
        for locator in CacheImpl._locator_classes[:3]
    )
    return [named] if numba.config.CACHE_DIR else usual


class _Cache(NullCache):  # type: ignore[misc]
    """Takes the place of Numba's index and numbered files, in which two machines that compile at
    once can take the same number. Here a file's name says whose code it holds, and the file begins
    with its checksum. What cannot be read is compiled again.
    """

    def __init__(self, function: FunctionType) -> None:
        module = function.__module__.rpartition(".")[2]
        self._name = f"{module}.{function.__name__}.{sys.implementation.cache_tag}"

    def _file_name(self, signature: object, codegen: Codegen) -> str:
        """By the argument types, and the CPU with its features."""
        variant = _short_hash(repr((signature, codegen.magic_tuple())).encode())
        return f"{self._name}.{_source_hash()}.{variant}.nbc"

    def load_overload(self, sig: object, target_context: BaseContext) -> CompileResult | None:
        """Before it loads a kernel, Numba imports all that compiling one could need, SciPy among
        it: a quarter of a command's start-up. Loading needs only its allocator."""
        rtsys.initialize(target_context)
        for folder in _folders():
            with suppress(OSError):
                stored = (folder / self._file_name(sig, target_context.codegen())).read_bytes()
                checksum, pickled = stored[:_HASH_LETTERS], stored[_HASH_LETTERS:]
                if checksum == _short_hash(pickled).encode():
                    return CompileResult._rebuild(target_context, *pickle.loads(pickled))
        return None

    def save_overload(self, sig: object, cres: CompileResult) -> None:
        if cres.library.has_dynamic_globals:  # it holds addresses of this process
            return
        pickled, name = serialize.dumps(cres._reduce()), self._file_name(sig, cres.codegen)
        for folder in _folders():
            with suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
                storage.write_bytes(folder / name, _short_hash(pickled).encode() + pickled)
                for path in folder.glob(f"{self._name}.*.nbc"):
                    if _source_hash() not in path.name:
                        path.unlink(missing_ok=True)
                return


def _compile(function: F, **options: object) -> F:
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True} | options
    compiled = numba.njit(**options)(function)
    compiled._compilation_chain_init_hook = lambda: None  # which imports plug-ins, such as Awkward
    compiled._cache = _Cache(cast(FunctionType, function))
    return cast(F, compiled)


def kernel(function: F) -> F:
    """Compile without the GIL or bounds checks; callers validate their arrays first."""
    # Ask for Numba's runtime by name: otherwise the kernel inherits its caller's setting.
    return _compile(function, _nrt=True)


def bare_kernel(function: F) -> F:
    """As `kernel`, for one that makes no array. It compiles sooner, and a call costs less."""
    return _compile(function, _nrt=False)


def inner_kernel(function: F) -> F:
    """For a part that only kernels call. It compiles sooner, with no wrapper for Python."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}
    return cast(F, numba.njit(error_model="numpy", _nrt=False, **options)(function))


def brief_kernel(function: F) -> F:
    """As `kernel`, but it keeps the GIL: for one record's work, handing it over costs more."""
    return _compile(function, nogil=False)


def float_kernel(function: F) -> F:
    """As `kernel`, with sums free to be reordered. For model arithmetic, never for coding."""
    return _compile(function, fastmath={"reassoc", "contract", "nsz", "arcp"})


def for_types_of(function: F, *arguments: object) -> F:
    """The kernel for arguments of exactly these types, which are not checked again. To find the
    types of twenty arrays takes Numba as long as to code a kilobyte."""
    return function.compile(tuple(map(numba.typeof, arguments)))  # type: ignore[attr-defined]
