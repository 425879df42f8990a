"""Lava's own Python environment. Lava pins Python 3.10 and NumPy 1, so it cannot share ours."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.files import PathLike

VARIABLE = "NEURODEPLOY_LAVA_PYTHON"
VERSION = "0.10.0"
LAVA = f"lava-nc=={VERSION}"
NATIVE = "3.10"
UNPINNED = ("numpy<3", "scipy<2", "networkx", "asteval")
READY = "ready"
"""Written last, so an environment without it was interrupted."""


def lava_python(python: PathLike | None = None) -> Path:
    """The interpreter to run bundles with: the one named, or ours, which is set up on first use."""
    if os.name != "posix":
        raise NeuroDeployError("The Lava back end needs Linux or macOS. On Windows, use WSL.")
    if named := python or os.environ.get(VARIABLE):
        path = Path(named).expanduser()
        found = shutil.which(path / "bin" / "python" if path.is_dir() else path)
        if not found:
            raise NeuroDeployError(f"{named}, named as Lava's Python, is no program.")
        return Path(found).absolute()
    if _is_ready(_folder(NATIVE)):
        return _folder(NATIVE) / "bin" / "python"
    native = next(filter(_is_native, _candidates()), None)
    return prepare(native, NATIVE) if native else prepare_repaired()


def prepare_repaired() -> Path:
    """Lava under the running Python, past its pins. The bundle repairs what that breaks."""
    return prepare(sys.executable, f"{sys.version_info.major}.{sys.version_info.minor}")


def prepare(base: PathLike, version: str) -> Path:
    folder = _folder(version)
    python = folder / "bin" / "python"
    if _is_ready(folder):
        return python
    print(
        f"Setting up Lava {VERSION} for Python {version} in {folder}. This happens once, and "
        "takes about a minute.",
        file=sys.stderr,
        flush=True,
    )
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not _is_ready(folder):
                _run(base, "-m", "venv", "--clear", folder)
                install = ["-m", "pip", "install", "--disable-pip-version-check"]
                if version != NATIVE:
                    _run(python, *install, *UNPINNED)
                    install += ["--no-deps", "--ignore-requires-python"]
                _run(python, *install, LAVA)
                (folder / READY).touch()
    except OSError as error:
        raise _failure(str(error)) from None
    return python


def _folder(version: str) -> Path:
    return user_cache_path("neurodeploy") / f"lava-{VERSION}-python-{version}"


def _is_ready(folder: Path) -> bool:
    # The link dangles if the Python that it was made from has gone.
    return (folder / READY).exists() and (folder / "bin" / "python").exists()


def _candidates() -> Iterator[Path]:
    program = f"python{NATIVE}"
    yield from (Path(folder, program) for folder in os.get_exec_path())
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    yield from sorted(pyenv.glob(f"versions/{NATIVE}.*/bin/{program}"))
    data = Path(os.environ.get("XDG_DATA_HOME", Path.home() / ".local" / "share"))
    uv = Path(os.environ.get("UV_PYTHON_INSTALL_DIR", data / "uv" / "python"))
    yield from sorted(uv.glob(f"cpython-{NATIVE}.*/bin/{program}"))


def _is_native(python: Path) -> bool:
    """A pyenv shim may lead nowhere, and Debian's Python may lack what `venv` needs."""
    probe = [str(python), "-E", "-c", "import ensurepip, venv"]
    return bool(shutil.which(python)) and not subprocess.run(probe, capture_output=True).returncode


def _run(python: PathLike, *arguments: PathLike) -> None:
    # -I keeps the user's PYTHONPATH and working folder out of the new environment.
    done = subprocess.run([python, "-I", *arguments], capture_output=True, text=True)
    if done.returncode:
        raise _failure("\n".join((done.stderr or done.stdout).strip().splitlines()[-4:]))


def _failure(cause: str) -> NeuroDeployError:
    return NeuroDeployError(
        f"Lava could not be set up:\n{cause}\nPut that right, or install {LAVA} yourself and "
        f"name its Python in {VARIABLE}."
    )
