"""Networks that learn by STDP: COVID-CT and MNIST with controls, speed, energy, and Lava.

    python -m benchmarks.stdp [--quick] [PART ...]

The parts are ct, cnn, mnist, speed and deploy; ct and cnn share a table. All runs on one thread.
"""

import argparse
import copy
import csv
import sys
from collections import defaultdict
from dataclasses import replace
from functools import cache
from time import process_time

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.metrics import accuracy_score, f1_score
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

import neurodeploy as nd
from benchmarks import models, stdp_dense
from neurodeploy.deployment import check_in_lava
from neurodeploy.results.tables import Column, Table
from neurodeploy.stdp.coding import grey_images
from neurodeploy.stdp.features import StdpFeatures, encode, event_driven_features, random_start
from neurodeploy.stdp.forest import forest_for
from neurodeploy.stdp.images import with_jittered_copies
from neurodeploy.stdp.presets import PRESETS

CT = models.DATA / "covid_ct"
PAPER_TEST_IMAGES = 205
CNN_SIZE, CNN_EPOCHS, CNN_BATCH = 128, 3, 32
MNIST_COPIES = 4
PARTS = ("ct", "cnn", "mnist", "speed", "deploy")


def shortened(preset, factor):
    """The same network with fewer presentations, and its learning rates rising as much sooner."""
    stages = [
        replace(s, presentations=s.presentations // factor, doubling=-(-s.doubling // factor))
        for s in preset.stages
    ]
    return replace(preset, stages=tuple(stages))


def timed(function, *arguments):
    start = process_time()
    result = function(*arguments)
    return result, process_time() - start


@cache
def ct_rows():
    with open(CT / "patients.csv", newline="", encoding="utf-8") as table:
        return {row["file"]: row for row in csv.DictReader(table)}


@cache
def ct_images(size):
    """The pixels, and each image's row of patients.csv as columns."""
    folder = nd.open_data(CT, (1, size, size))
    rows = [ct_rows()[name] for name in folder.names]
    return np.concatenate(list(folder)), {key: np.array([r[key] for r in rows]) for key in rows[0]}


def ct_splits(seeds):
    """Each split's name and seed, and its training and test rows."""
    table = ct_images(32)[1]
    everything, held = np.arange(len(table["label"])), table["split"] == "test"
    for seed in range(seeds):
        chance = {"test_size": PAPER_TEST_IMAGES, "stratify": table["label"], "random_state": seed}
        yield "by image", seed, *train_test_split(everything, **chance)
        yield "by patient", seed, everything[~held], everything[held]


def feature_sets(extractor, images, train):
    """The features of all images, from a fitted extractor and from its controls."""
    seen = images[train]
    yield "STDP, potentials", extractor.transform(images)
    untrained = StdpFeatures(extractor.preset, learn=False, random_state=extractor.random_state)
    yield "Untrained weights", untrained.fit(seen).transform(images)
    yield "Raw pixels", images.reshape(len(images), -1)
    yield "STDP, spikes", event_driven_features(extractor.network_for("spikes", seen), images)
    shuffled, rng = copy.copy(extractor), np.random.default_rng(extractor.random_state)
    shuffled.weights_ = [
        rng.permuted(w.reshape(len(w), -1), axis=1).reshape(w.shape) for w in extractor.weights_
    ]
    network = shuffled.network_for("potentials", seen)
    yield "Learnt weights, shuffled", event_driven_features(network, images)


def scores(truth, predicted):
    return accuracy_score(truth, predicted), f1_score(truth, predicted, average="macro")


def forest_scores(preset, features, labels, train, test):
    forest = forest_for(preset).fit(features[train], labels[train])
    return scores(labels[test], forest.predict(features[test]))


def show(title, results, notes=()):
    """`results[row][split]` lists each seed's accuracy and F1."""
    splits = list(dict.fromkeys(split for row in results.values() for split in row))
    columns = [Column(f"{score}, {split}") for split in splits for score in ("Accuracy", "F1")]

    def cells(runs):
        if not runs:
            return [None, None]
        if len(runs) == 1:
            return [f"{each:.4f}" for each in runs[0]]
        return [f"{each.mean():.3f} ± {each.std():.3f}" for each in np.transpose(runs)]

    rows = [
        [name, *(cell for split in splits for cell in cells(row.get(split)))]
        for name, row in results.items()
    ]
    print(
        Table(title, [Column("Model"), *columns], rows, notes).render("markdown"), "\n", flush=True
    )


def new_results():
    return defaultdict(lambda: defaultdict(list))


class Benchmark:
    def __init__(self, quick):
        self.quick, self.seeds = quick, 1 if quick else 5
        self.presets = {k: shortened(v, 10 if quick else 1) for k, v in PRESETS.items()}
        self.ct_results, self.leaks, self.notes = new_results(), new_results(), []

    def ct(self):
        (images, table), preset = ct_images(32), self.presets["paper"]
        labels, seconds, shared = table["label"], [], []
        StdpFeatures(shortened(preset, 100)).fit_transform(images[:4])  # Compiles.
        for split, seed, train, test in ct_splits(self.seeds):
            extractor, took = timed(StdpFeatures(preset, random_state=seed).fit, images[train])
            seconds.append(took)
            sets = dict(feature_sets(extractor, images, train))
            for name, features in sets.items():
                self.ct_results[name][split] += [
                    forest_scores(preset, features, labels, train, test)
                ]
            shallow = StdpFeatures(self.presets["shallow"], random_state=seed).fit(images[train])
            result = forest_scores(shallow.preset, shallow.transform(images), labels, train, test)
            self.ct_results["STDP, shallow preset"][split] += [result]
            if split == "by image":
                self.mistakes(extractor, sets, train, test)
                patients = np.char.add(labels, table["patient_id"])
                shared.append(np.isin(patients[test], patients[train]).mean())
        self.notes += [
            f"Mean and standard deviation of {self.seeds} seeds. F1 is averaged over the classes.",
            f"Training the paper's network took at most {max(seconds):.1f} s of CPU time.",
            f"By image, {np.mean(shared):.0%} of test images have their patient in training.",
            "Best single run of the paper's network: accuracy "
            f"{max(max(runs)[0] for runs in self.ct_results['STDP, potentials'].values()):.3f}.",
        ]

    def mistakes(self, extractor, sets, train, test):
        """Wrong ways to evaluate, to see which of them gives the paper's figures."""
        (images, table), preset = ct_images(32), extractor.preset
        labels, everything = table["label"], np.arange(len(images))
        potentials = sets["STDP, potentials"]
        *earlier, last = preset.stages
        longer = (*earlier, replace(last, presentations=last.presentations + len(train)))
        later = StdpFeatures(replace(preset, stages=longer), random_state=extractor.random_state)
        first_class = (labels == labels[0])[:, None]
        drifted = np.where(first_class, potentials, later.fit(images[train]).transform(images))
        cases = {
            "The forest saw the test images: potentials": (potentials, everything),
            "The forest saw the test images: spikes": (sets["STDP, spikes"], everything),
            "The forest saw the test images: untrained": (sets["Untrained weights"], everything),
            "One class's features taken one epoch later": (drifted, train),
            "No mistake, but any potential above 0 is a spike": (potentials > 0, train),
        }
        for name, (features, seen) in cases.items():
            self.leaks[name]["by image"] += [forest_scores(preset, features, labels, seen, test)]

    def cnn(self):
        """Fine-tunes the last stage and the head. What comes before is frozen, so it runs once."""
        images, table = ct_images(32 if self.quick else CNN_SIZE)
        labels = torch.from_numpy(np.unique(table["label"], return_inverse=True)[1])
        mean, std = (torch.tensor(each).view(3, 1, 1) for each in (models.MEAN, models.STD))
        net, epochs = models.resnet18(), 1 if self.quick else CNN_EPOCHS
        stem = torch.nn.Sequential(*list(net.children())[:7])
        with torch.no_grad():
            batches = torch.from_numpy(images).split(CNN_BATCH)
            frozen = torch.cat([stem((batch - mean) / std) for batch in batches])
        for split, seed, train, test in ct_splits(self.seeds):
            torch.manual_seed(seed)
            head = torch.nn.Flatten(), torch.nn.Linear(512, 2)
            top = torch.nn.Sequential(copy.deepcopy(net.layer4), net.avgpool, *head).train()
            optimiser = torch.optim.AdamW(top.parameters(), fused=True)
            count = len(train) // CNN_BATCH
            schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-3, epochs * count)
            for _ in range(epochs):
                for rows in torch.from_numpy(train)[torch.randperm(len(train))].tensor_split(count):
                    optimiser.zero_grad()
                    F.cross_entropy(top(frozen[rows]), labels[rows]).backward()
                    optimiser.step()
                    schedule.step()
            with torch.no_grad():
                predicted = top.eval()(frozen[test]).argmax(dim=1)
            self.ct_results["ResNet-18, fine-tuned"][split] += [scores(labels[test], predicted)]

    def show_ct(self):
        if self.ct_results:
            paper = "The paper reports an F1 of 0.99 for potentials and 0.71 accuracy for spikes."
            show("COVID-CT", self.ct_results, [*self.notes, paper])
        if self.leaks:
            show("What would give the paper's figures", self.leaks)

    def mnist(self):
        parts = [
            [a[: 300 if self.quick else None] for a in models.mnist(s)] for s in ("train", "test")
        ]
        images, labels = (np.concatenate(pair) for pair in zip(*parts, strict=True))
        train, test = np.split(np.arange(len(labels)), [len(parts[0][0])])
        images, results = grey_images(images, 32), new_results()
        for name, preset in reversed(self.presets.items()):
            extractor = StdpFeatures(preset).fit(images[train])
            for row, features in feature_sets(extractor, images, train):
                results[row][name] += [forest_scores(preset, features, labels, train, test)]
                print(f"MNIST, {name}, {row}: {results[row][name][0]}", file=sys.stderr)
        preset = self.presets["shallow"]
        more = with_jittered_copies(images[train], MNIST_COPIES, 0)
        for row, learn in (("STDP, potentials", True), ("Untrained weights", False)):
            extractor = StdpFeatures(preset, learn=learn).fit(images[train])
            forest = forest_for(preset)
            forest.fit(extractor.transform(more), np.tile(labels[train], MNIST_COPIES + 1))
            result = scores(labels[test], forest.predict(extractor.transform(images[test])))
            results[row][f"shallow with {MNIST_COPIES} copies"] += [result]
        note = f"One seed; {len(train):,} images to train and {len(test):,} to test."
        show("MNIST, by preset", results, [note])

    def speed(self):
        preset, (*_, train, test) = self.presets["paper"], next(ct_splits(1))
        images, unseen = (
            ct_images(32)[0][rows[:: 10 if self.quick else 1], 0] for rows in (train, test)
        )
        starts = list(zip(*random_start(preset, len(images), 0)[1], strict=True))

        def waves(images):
            return [stdp_dense.latency_wave(image, preset.coding) for image in images]

        def best(function, *arguments):
            return min((timed(function, *arguments) for _ in range(3)), key=lambda run: run[1])

        ours, our_time = best(StdpFeatures(preset).fit, images)
        layers, their_time = timed(lambda: stdp_dense.train(waves(images), preset.stages, *starts))
        same = all(map(np.array_equal, ours.weights_, (layer.weights for layer in layers)))
        rows = [["Training", our_time, their_time, their_time / our_time, str(same)]]
        for kind in ("potentials", "spikes"):
            network = ours.network_for(kind, images)
            layers = list(map(stdp_dense.Layer, ours.stages_for(kind, images), ours.weights_))
            mine, our_time = best(event_driven_features, network, unseen)
            theirs, their_time = best(lambda net: stdp_dense.features(net, waves(unseen)), layers)
            each = [took / len(unseen) for took in (our_time, their_time)]
            same = np.allclose(mine, theirs, rtol=1e-6)
            rows.append([f"Features of an image: {kind}", *each, their_time / our_time, str(same)])
        columns = [Column("Work"), Column("Ours", "s"), Column("Dense PyTorch", "s")]
        columns += [Column("Ratio", ".1f"), Column("Same result")]
        note = (
            f"CPU time, coding included, for {len(images)} training and {len(unseen)} test images."
        )
        print(Table("Speed", columns, rows, [note]).render("markdown"), "\n", flush=True)

    def deploy(self):
        images, (*_, train, test) = ct_images(32)[0], next(ct_splits(1))
        extractor = StdpFeatures(self.presets["paper"]).fit(images[train])
        for kind in ("potentials", "spikes"):
            network = extractor.network_for(kind, images[train])
            spikes = encode(network, images[test[: 8 if self.quick else None]])
            print(f"## Features: {kind}\n")
            print(nd.energy(network, spikes, threads=1).summary().render("markdown"), "\n")
            print(nd.latency(network, spikes, threads=1, seconds=0.3).render("markdown"), "\n")
            check = check_in_lava(network, (spikes[: 1 if self.quick else 4],))
            print(check, "\n", flush=True)
            if not check.matched:
                raise SystemExit(1)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"any of: {', '.join(PARTS)}; default: all")
    parser.add_argument("--quick", action="store_true", help="one seed, little training")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    benchmark, parts = Benchmark(options.quick), options.parts or PARTS
    torch.set_num_threads(1)
    with threadpool_limits(1):
        for part in PARTS:
            if part in parts:
                getattr(benchmark, part)()
            if part == "cnn":
                benchmark.show_ct()


if __name__ == "__main__":
    main()
