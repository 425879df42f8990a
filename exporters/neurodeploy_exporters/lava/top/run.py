"""Runs this bundle's spiking network in Lava. Try --help."""

import os
import sys

if __name__ == "__main__":
    # Lava runs many processes, and each would start a thread for every core.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    try:
        from spiking_network.command import main
    except ModuleNotFoundError as error:
        sys.exit(f"{error}. Use Python 3.10, after: pip install -r requirements.txt")
    sys.exit(main())
