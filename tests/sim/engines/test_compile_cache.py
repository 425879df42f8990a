import numba
import pytest

from neurodeploy_sim.engines.compile_cache import cached
from neurodeploy_sim.engines.cpu.native import compile_cached


def source():
    def doubled(value):
        return 2 * value

    return doubled


def as_kernel():
    compiled = compile_cached(source(), numba.int64(numba.int64))
    return compiled.ctypes(21), compiled.cache_hits


def as_function():
    compiled = cached(numba.njit(source()))
    return compiled(21), compiled.stats.cache_hits.total()


@pytest.mark.parametrize("run", [as_kernel, as_function])
@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_truncated_cache_file_is_compiled_again_and_replaced(tmp_path, monkeypatch, run, suffix):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert run() == (42, 0)
    for length in (0, 200):
        (file,) = tmp_path.rglob(f"*.{suffix}")
        file.write_bytes(file.read_bytes()[:length])
        assert [run(), run()] == [(42, 0), (42, 1)]
