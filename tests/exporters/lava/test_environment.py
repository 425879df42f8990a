"""Setting Lava up. A shell script stands in for Python, so that nothing is downloaded."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from neurodeploy_exporters import environment
from neurodeploy_exporters.lava import LavaEngine, lava_python
from neurodeploy_sim.core.errors import NeuroDeployError
from tests.exporters.lava.samples import residual
from tests.networks import random_inputs, run_on

FAKE_PYTHON = """#!/bin/sh
PATH=/usr/bin:/bin
echo "$*" >> "$HOME/calls"
case "$3" in
  venv) rm -rf "$5"; mkdir -p "$5/bin"; cp "$0" "$5/bin/python";;
  pip) sleep 0.2; if [ -e "$HOME/offline" ]; then echo "no route to the index" >&2; exit 1; fi;;
esac
"""


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in ("PYENV_ROOT", "UV_PYTHON_INSTALL_DIR", "XDG_DATA_HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.delenv(environment.VARIABLE, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    return tmp_path


def install(path, text=FAKE_PYTHON):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


@pytest.mark.parametrize(
    "place", ["bin", ".pyenv/versions/3.10.9/bin", ".local/share/uv/python/cpython-3.10.9-x/bin"]
)
def test_python_3_10_is_found_and_set_up_once(home, place, capsys):
    install(home / "bin" / "python3.10", "#!/bin/sh\nexit 127")  # A shim that leads nowhere.
    install(home / place / "python3.10")
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: lava_python(), range(2))
    assert first == second == lava_python() and first.is_relative_to(home)
    calls = (home / "calls").read_text()
    assert calls.count("lava-nc==0.10.0") == 1 and "--no-deps" not in calls
    assert "Setting up Lava" in capsys.readouterr().err


def test_a_failed_set_up_names_the_cause_and_is_done_again(home, monkeypatch):
    monkeypatch.setattr(sys, "executable", str(install(home / "python")))
    (home / "offline").touch()
    with pytest.raises(NeuroDeployError, match="no route to the index"):
        lava_python()
    (home / "offline").unlink()
    assert lava_python().exists()
    assert "--no-deps --ignore-requires-python lava-nc" in (home / "calls").read_text()


def test_a_named_python_is_taken_or_refused_with_the_cause(home, monkeypatch):
    monkeypatch.setenv(environment.VARIABLE, str(home / "env"))
    with pytest.raises(NeuroDeployError, match="is no program"):
        lava_python()
    assert install(home / "env" / "bin" / "python") == lava_python()
    network = residual()
    with pytest.raises(NeuroDeployError, match=r"No module named 'lava'.*Install lava-nc"):
        run_on(LavaEngine(network, sys.executable), network, random_inputs(network))
