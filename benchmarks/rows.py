"""The command line of a benchmark whose rows are slow, and so can be chosen and kept."""

import json
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory


@contextmanager
def parsed(parser, names):
    """The options, with the chosen `rows` and a `cache` folder that exists."""
    parser.add_argument("rows", nargs="*", help=f"any of: {', '.join(names)}; default: all")
    parser.add_argument("--cache", type=Path, help="where networks and results are kept")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(names):
        parser.error(f"there is no row {unknown.pop()}")
    with TemporaryDirectory() as scratch:
        options.cache = options.cache or Path(scratch)
        options.cache.mkdir(parents=True, exist_ok=True)
        yield options


def kept(path, measure, *arguments):
    """A result from `path`, or else from a process of its own, so that its peak memory shows."""
    if not path.exists():
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            path.write_text(json.dumps(fresh.submit(measure, *arguments).result()))
    return json.loads(path.read_text())
