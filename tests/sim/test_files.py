"""Outputs are written whole or not at all, and nothing of the user's is lost."""

import errno
import os
from itertools import count
from pathlib import Path

import pytest

from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.files import staged

OLD = {"net.nir": "old", "lava/run.py": "old", "lava/core/graph.py": "old"}
MINE = {"notes.txt": "mine", "lava/outputs.npz": "mine", "lava/plots/a.png": "mine"}
NEW = dict.fromkeys([*OLD, "report.html", "pictures/a.png"], "new")
MOVES = len(OLD) + len(NEW)


def fill(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def files_in(folder):
    found = filter(Path.is_file, folder.rglob("*"))
    return {path.relative_to(folder).as_posix(): path.read_text() for path in found}


def write(path, content, overwrite=True):
    with staged(path, overwrite) as fresh:
        fill(fresh, content) if isinstance(content, dict) else fresh.write_text(content)


@pytest.fixture
def out(tmp_path):
    fill(tmp_path / "out", OLD | MINE)
    return tmp_path / "out"


def on_each_move(monkeypatch, act):
    """`act` gets the move's number, and a function that makes the move."""
    rename, numbers = Path.rename, count()
    monkeypatch.setattr(Path, "rename", lambda *ends: act(next(numbers), lambda: rename(*ends)))


def test_overwriting_keeps_the_users_files_at_any_depth(out):
    with pytest.raises(NeuroDeployError, match="exists already"):
        write(out, NEW, overwrite=False)
    write(out, NEW)
    assert files_in(out) == NEW | MINE


def test_an_output_that_appears_meanwhile_is_not_overwritten(tmp_path):
    with pytest.raises(NeuroDeployError, match="exists already"), staged(tmp_path / "a") as fresh:
        fresh.write_text("late")
        write(tmp_path / "a", "early")
    assert files_in(tmp_path) == {"a": "early"}


@pytest.mark.parametrize("meeting", [0, len(OLD), MOVES - 1])
def test_of_two_runs_at_once_one_is_told_and_the_other_is_whole(out, monkeypatch, meeting):
    def act(number, move):
        if number == meeting:
            with pytest.raises(NeuroDeployError, match=r"Another run is writing to \S*out at"):
                write(out, dict.fromkeys(NEW, "rival"))
        move()

    on_each_move(monkeypatch, act)
    write(out, NEW)
    assert files_in(out) == NEW | MINE


def test_a_folder_that_appears_at_the_last_moment_is_named(tmp_path, monkeypatch):
    rename = Path.replace
    monkeypatch.setattr(Path, "replace", lambda a, b: (fill(b, OLD), rename(a, b)))
    with pytest.raises(NeuroDeployError, match="Another run is writing"):
        write(tmp_path / "out", NEW)
    assert files_in(tmp_path / "out") == OLD


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.ENOENT])
def test_a_failure_while_writing_changes_nothing(out, code):
    # A missing input is not the output's fault.
    blamed = NeuroDeployError if code == errno.ENOSPC else FileNotFoundError
    with pytest.raises(blamed), staged(out, overwrite=True) as fresh:
        fill(fresh, NEW)
        raise OSError(code, os.strerror(code))
    assert files_in(out) == OLD | MINE


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space")])
@pytest.mark.parametrize("failing", range(MOVES))
def test_a_failure_at_any_move_puts_everything_back(out, monkeypatch, failure, failing):
    def act(number, move):
        if number != failing or not isinstance(failure, OSError):
            move()
        if number == failing:
            raise failure

    before = set(out.rglob("*"))
    on_each_move(monkeypatch, act)
    with pytest.raises((KeyboardInterrupt, NeuroDeployError)):
        write(out, NEW)
    assert files_in(out) == OLD | MINE and set(out.rglob("*")) == before


def test_a_kill_at_any_move_would_neither_mix_nor_lose_outputs(out, monkeypatch):
    moments = []
    on_each_move(monkeypatch, lambda _, move: (move(), moments.append(files_in(out))))
    write(out, NEW)
    assert len(moments) == MOVES
    for files in moments:
        assert len({files[name] for name in NEW if name in files}) <= 1
        assert list(files.values()).count("old") == len(OLD)


def test_outputs_that_cannot_be_put_back_are_kept_and_named(out, monkeypatch):
    def act(number, move):
        if number >= len(OLD):
            raise OSError(errno.EIO, "Input/output error")
        move()

    on_each_move(monkeypatch, act)
    with pytest.raises(NeuroDeployError) as failed:
        write(out, NEW)
    [earlier] = out.glob("earlier-outputs-*")
    assert str(earlier) in str(failed.value) and files_in(earlier) == OLD


@pytest.mark.parametrize(
    ("place", "content"),
    [
        ("", "new"),
        ("net.nir", NEW),
        ("", NEW | {"lava/plots": "new"}),
        ("", {"notes.txt/a": "new"}),
    ],
)
def test_files_and_folders_never_replace_each_other(out, place, content):
    with pytest.raises(NeuroDeployError, match="is to go there"):
        write(out / place, content)
    assert files_in(out) == OLD | MINE


def test_a_named_link_is_followed_and_stays_a_link(out, tmp_path):
    (tmp_path / "latest").symlink_to(out)
    (tmp_path / "map.svg").symlink_to(out / "notes.txt")
    write(tmp_path / "latest", NEW)
    with staged(tmp_path / "map.svg", overwrite=True) as fresh:
        fresh.write_text(fresh.suffix)
    assert (tmp_path / "latest").is_symlink() and (tmp_path / "map.svg").is_symlink()
    assert files_in(out) == NEW | MINE | {"notes.txt": ".svg"}


def test_a_link_inside_the_folder_never_leads_the_writing_outside(out, tmp_path):
    fill(tmp_path / "elsewhere", {"a.png": "mine"})
    (out / "pictures").symlink_to(tmp_path / "elsewhere")
    (out / "report.html").symlink_to(tmp_path / "elsewhere" / "a.png")
    write(out, NEW)
    assert files_in(out) == NEW | MINE and files_in(tmp_path / "elsewhere") == {"a.png": "mine"}


def test_private_files_stay_private(out):
    private = out / "net.nir", out / "lava" / "run.py"
    for path in private:
        path.chmod(0o600)
    write(out / "net.nir", "newer")
    write(out, NEW)
    assert [path.stat().st_mode & 0o777 for path in private] == [0o600, 0o600]


def test_a_hopeless_place_is_refused_before_the_work(out):
    os.mkfifo(out / "pipe")
    for place, cause in (("pipe", "pipe or socket"), ("net.nir/a/b", "b: Not a directory")):
        with pytest.raises(NeuroDeployError, match=cause), staged(out / place, overwrite=True):
            pytest.fail("The work began.")


@pytest.mark.parametrize("locked", ["", "lava"])
def test_a_read_only_folder_is_named_and_left_whole(out, locked):
    (out / locked).chmod(0o555)
    if os.access(out / locked, os.W_OK):
        pytest.skip("root may write anywhere")
    with pytest.raises(NeuroDeployError, match=r"Cannot write \S*out: Permission denied"):
        write(out, NEW)
    (out / locked).chmod(0o755)
    assert files_in(out) == OLD | MINE
