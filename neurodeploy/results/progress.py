"""Progress bars, on standard error and only where a person is watching."""

from collections.abc import Iterable
from typing import TypeVar

import rich.progress
from rich.console import Console

Item = TypeVar("Item")

console = Console(stderr=True)


def track(items: Iterable[Item], description: str, total: int | None = None) -> Iterable[Item]:
    watched = console.is_terminal or console.is_jupyter
    return rich.progress.track(
        items, description, total, console=console, transient=True, disable=not watched
    )


def say(message: str) -> None:
    """Users' names stay as they are, and lines are not broken."""
    console.print(message, markup=False, highlight=False, emoji=False, soft_wrap=True)
