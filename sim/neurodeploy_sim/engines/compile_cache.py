"""Numba's cache on disk, which only ever saves time."""

from contextlib import suppress
from typing import Any, TypeVar

from numba.core.caching import FunctionCache

Compiled = TypeVar("Compiled")


class _Cache(FunctionCache):
    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # A power cut or a full disk left half a file, which fails in any way.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):  # Saving reads the index too, which may be beyond repair.
            super().save_overload(sig, data)


def cached(function: Compiled) -> Compiled:
    """As `cache=True`, for what `njit` or `CFunc` made, but a bad file means compiling again."""
    with suppress(RuntimeError):  # Neither the installation nor the user's cache can be written.
        function._cache = _Cache(function.__wrapped__)  # type: ignore[attr-defined]
    return function
