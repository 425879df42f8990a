"""Plain data from a TOML or JSON file, checked against a dataclass."""

import tomllib
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from .core.errors import NeuroDeployError
from .core.files import PathLike

Kind = TypeVar("Kind")


def validated(content: Any, kind: type[Kind], what: str) -> Kind:
    """`what` names the content in a message."""
    keys = [each.name for each in fields(kind)]  # type: ignore[arg-type]
    if isinstance(content, dict) and (unknown := content.keys() - keys):
        listed = f"the keys are {', '.join(keys)}"
        raise NeuroDeployError(f"{what} has the unknown key '{min(unknown)}'; {listed}.")
    try:
        return msgspec.convert(content, kind)
    except msgspec.ValidationError as error:
        raise NeuroDeployError(f"{what} is invalid: {str(error).rstrip('.')}.") from None


def read_toml(name: PathLike, built_in: Path, kind: type[Kind], what: str, named: str) -> Kind:
    """A file in the folder `built_in` by its name, or any other by its path.

    The file's name is the default of the field `named`.
    """
    ours = {path.stem: path for path in sorted(built_in.glob("*.toml"))}
    path = ours.get(str(name), Path(str(name)))
    if not path.is_file():
        choices = f"Name a .toml file, or one of {', '.join(ours)}."
        raise NeuroDeployError(f"There is no {what} '{name}'. {choices}")
    try:
        content = tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise NeuroDeployError(f"The {what} {path} is not TOML in UTF-8: {error}") from None
    return validated({named: path.stem} | content, kind, f"The {what} {path}")
