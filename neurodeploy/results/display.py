"""How a result reaches whatever draws it, without knowing that.

The package's root installs the presenter, which is loaded only when something is to be drawn.
"""

from collections.abc import Callable
from typing import Any, Protocol


class Presenter(Protocol):
    def figures(self, result: Any) -> list[Any]: ...

    def fragment(self, result: Any) -> str: ...

    def save(self, result: Any, path: Any, overwrite: bool, subject: str = "") -> None: ...


presenter: Callable[[], Presenter]
