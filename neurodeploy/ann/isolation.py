"""Native libraries can crash or hang on a damaged file, so a process that may die goes first."""

import subprocess
import sys

_SECONDS = 60
_BYTES_A_SECOND = 1 << 20


def run_apart(script: str, content: bytes, library: str, *arguments: str) -> bytes:
    """What one of our modules writes, run as a script on the file's `content`."""
    command = [sys.executable, "-P", script, *arguments]
    seconds = _SECONDS + len(content) / _BYTES_A_SECOND
    try:
        done = subprocess.run(command, input=content, capture_output=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        raise ValueError(f"{library} does not finish on it") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().splitlines()
        raise ValueError(said[-1] if done.returncode == 1 and said else f"it crashes {library}")
    return done.stdout
