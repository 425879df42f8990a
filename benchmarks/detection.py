"""YOLO-Fastest-XL as a spiking network: mAP against steps, energy, and its spikes in Lava.

    python -m benchmarks.detection [--quick] [--cache FOLDER] [PART ...]

It is calibrated on coco128_val and evaluated on voc100. The parts are the three settings, and
"energy", "lava" and "yolox", which is YOLOX-nano with weighted spikes. With --cache, a setting is
converted once and kept there as SETTING-SIZE.nir.
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import neurodeploy as nd
from benchmarks.models import DATA
from neurodeploy import detection
from neurodeploy.ann import darknet
from neurodeploy.deployment import check_in_lava

CFG = DATA / "yolo_fastest" / "yolo-fastest-1.1-xl.cfg"
CALIBRATION, TEST = DATA / "coco128_val", DATA / "voc100"
SIZE, LAVA_SIZE = 320, 64

SETTINGS = {
    "signed": ({"spikes": "signed", "steps": 128, "method": "quick"}, (32, 64, 128)),
    "graded": ({"spikes": "graded", "steps": 16, "method": "quick"}, (4, 8, 16)),
    "spiking-yolo": ({"method": "spiking-yolo", "steps": 128}, (128,)),
}
"""The keywords for `convert`, and the step counts to evaluate."""
PARTS = (*SETTINGS, "energy", "lava", "yolox")


class Benchmark:
    def __init__(self, cache, quick, backend):
        self.cache, self.quick, self.backend = cache, quick, backend
        self.size = 96 if quick else SIZE
        self.model = darknet.load(CFG, size=self.size)

    def images(self, folder, size):
        return nd.open_data(folder, (3, size, size), limit=4 if self.quick else None)

    def network(self, setting, size):
        path = self.cache / f"{setting}-{size}{'-quick' * self.quick}.nir"
        if not path.exists():
            keywords = SETTINGS[setting][0]
            if self.quick or size == LAVA_SIZE:  # Lava's match does not depend on the tuning.
                keywords = {"method": "quick"} | keywords
            model = self.model if size == self.size else darknet.load(CFG, size=size)
            start = time.perf_counter()
            images = self.images(CALIBRATION, size)
            nd.save(nd.convert(model, images, device="cpu", **keywords), path)
            print(f"Converted {path.stem} in {time.perf_counter() - start:.0f} s.\n")
        return nd.load(path)

    def accuracy(self, setting):
        network = self.network(setting, self.size)
        sweep = SETTINGS[setting][1][: 1 if self.quick else None]
        images, names = self.images(TEST, self.size), CFG.with_name("coco.names")
        result = detection.evaluate(self.model, network, images, None, names, sweep, self.backend)
        print(
            f"{network.schedule.capitalize()}, with a latency of {network.latency_steps} steps.\n"
        )
        print(result.summary().render("markdown"))

    def energy(self):
        for setting in ("signed", "graded"):
            network, images = self.network(setting, self.size), self.images(TEST, self.size)
            result = nd.energy(network, images, self.model, backend=self.backend)
            print(f"Spikes: {setting}.\n\n{result.summary().render('markdown')}\n")

    def lava(self):
        network = self.network("signed", LAVA_SIZE)
        (images,) = self.images(TEST, LAVA_SIZE).head
        check = check_in_lava(network, (images[: 1 if self.quick else 2],))
        print(f"{LAVA_SIZE} x {LAVA_SIZE}, {len(network.layers)} layers, {network.steps} steps:")
        print(check)
        if not check.matched:
            raise SystemExit(1)

    def yolox(self):
        model, limit = DATA / "yolox" / "yolox_nano.onnx", 4 if self.quick else None
        steps = nd.Preprocessing(scale=1, bgr=True, letterbox="top-left")
        network = nd.convert(
            model, nd.open_data(CALIBRATION, (3, 416, 416), steps, limit=limit), spikes="weighted"
        )
        images, names = nd.open_data(TEST, network, limit=limit), CFG.with_name("coco.names")
        found = detection.evaluate(model, network, images, None, names, backend=self.backend)
        cost = nd.energy(network, images, model, backend=self.backend)
        print(*(each.summary().render("markdown") for each in (found, cost)), sep="\n\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"any of: {', '.join(PARTS)}; default: all")
    parser.add_argument("--quick", action="store_true", help="four small images, no tuning")
    parser.add_argument("--cache", type=Path, help="where converted networks are kept")
    parser.add_argument("--backend", default="auto")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    with TemporaryDirectory() as scratch:
        benchmark = Benchmark(options.cache or Path(scratch), options.quick, options.backend)
        for part in options.parts or PARTS:
            print(f"\n## {part}\n", flush=True)
            if part in SETTINGS:
                benchmark.accuracy(part)
            else:
                getattr(benchmark, part)()


if __name__ == "__main__":
    main()
