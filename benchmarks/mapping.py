"""The cores that real networks take, and how long placing them lasts.

python -m benchmarks.mapping [--quick]
"""

import argparse
import time

import numpy as np

import neurodeploy as nd
from neurodeploy.ann import darknet
from neurodeploy.results.tables import Column, Table

from .latency import pictures
from .models import DATA, resnet18, resnet20


def models():
    yield "ResNet-20", resnet20(), (3, 32, 32)
    yield "ResNet-18", resnet18(), (3, 224, 224)
    yolo = darknet.load(DATA / "yolo_fastest" / "yolo-fastest-1.1-xl.cfg")
    yield "YOLO-Fastest-XL", yolo, yolo.input_shapes[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true")
    quick, rows = parser.parse_args().quick, []
    for name, model, shape in models():
        # A placement depends on shapes alone, so any calibration will do.
        network = nd.convert(model, np.stack(list(pictures(shape, 2))), method="quick")
        for chip in ("loihi1", "loihi2"):
            start = time.perf_counter()
            result = nd.map_cores(network, chip=chip)
            result.render()
            seconds = time.perf_counter() - start
            neurons = int(result.placement.by_core("neurons").sum())
            rows.append((name, neurons, chip, result.cores, result.chips, seconds))
        if quick:
            break
    columns = [Column("Network"), Column("Neurons", ","), Column("Chip"), Column("Cores", ",")]
    columns += [Column("Chips", ","), Column("Time to map", "s")]
    print(Table("Placement and traffic, without data", columns, rows).render("markdown"))


if __name__ == "__main__":
    main()
