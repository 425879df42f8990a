"""The benchmark's figures as tables, with the papers' beside them."""

import numpy as np

from neurodeploy.analysis.published import ARITHMETIC
from neurodeploy.results.tables import Column, Table

from .jobs import ABLATION, DESIGNS, DETECTORS, FOLDS, SEARCH, SHORT

PAPER_ABLATION = dict(zip(ABLATION, (0.8225, 0.8569, 0.8462, 0.9067), strict=True))
LONGER = dict.fromkeys(("long", "default"), PAPER_ABLATION["both"])
PAPER_SHORT = {"csp-n": 0.368, "csp-s": 0.387, "csp-m": 0.397, "csp-l": 0.364}
PAPER_SHORT |= {"low": 0.366, "medium": 0.433}
MIAS = {
    "scratch": ("csp-n, from scratch", 0.561),
    "transfer": ("csp-n, from BUSI", 0.621),
    "best": ("The best recipe", None),
    "busi": ("The best recipe, from BUSI", None),
}


def _shares(*titles):
    return [Column(title, ".3f") for title in titles]


ACCURACY = [Column("Model"), Column("Images", "d"), *_shares("ANN mAP"), Column("95%")]
ACCURACY += _shares("Benign AP", "Malignant AP", "SNN mAP")
ACCURACY += [Column("Kept", ".1%"), Column("Kept, 95%")]


def _interval(low, high, style=".3f"):
    return f"{low:{style}} to {high:{style}}"


def _longest(result):
    return next(reversed(result.get("snn", {}).values()), None)


def _best(results):
    runs = {f"Fold {n}": f"best-{n}" for n in FOLDS} | {"The paper's protocol": "paper-best"}
    rows = [
        [name, *_accuracy(found), _longest(found)["joules"][0] / found["joules"][0]]
        for name, key in runs.items()
        if "snn" in (found := results.get(key, {}))
    ]
    if folds := [row for row in rows if row[0].startswith("Fold")]:
        figures = np.array([[x[n] for n in (2, 4, 5, 6, 9)] for x in folds], float)
        ann, benign, malignant, snn, energy = figures.mean(0)
        mean = ["Mean", None, ann, None, benign, malignant, snn, snn / ann, None, energy]
        rows.insert(len(folds), mean)
    return Table("The best recipe on BUSI", [*ACCURACY, Column("Energy", ".2f")], rows)


def _accuracy(result):
    ann, snn = result["ann"], _longest(result)
    row = [ann["images"], ann["map50"], _interval(ann["map50_low"], ann["map50_high"])]
    row += [ann["classes"].get(name, {}).get("ap50") for name in ("benign", "malignant")]
    if not (snn and ann["map50"] and snn["kept_interval"]):
        return [*row, None, None, None]
    return [
        *row,
        snn["map50"],
        snn["map50"] / ann["map50"],
        _interval(*snn["kept_interval"], ".1%"),
    ]


def _busi(results):
    columns = [*ACCURACY, Column("Paper", ".4f")]
    protocols = {
        "clean": "BUSI, clean split with normal images",
        "paper": "BUSI, the paper's protocol, doubled after the split",
        "leaky": "BUSI, the paper's protocol, doubled and then split at random",
    }
    for protocol, title in protocols.items():
        rows = [
            [name, *_accuracy(results[key]), None if protocol == "clean" else paper]
            for name, paper in (PAPER_ABLATION | LONGER).items()
            if (key := f"{protocol}-{name}") in results
        ]
        yield Table(title, columns, rows)
    others = {"busi-small": None, "tiny-yolo": 0.7569}
    rows = [[DETECTORS[k], *_accuracy(results[k]), v] for k, v in others.items() if k in results]
    yield Table("BUSI, clean split", columns, rows)


def _energy(results):
    rows = []
    for key, name in DETECTORS.items():
        if "snn" in (found := results.get(key, {})):
            forms = {"ANN": found | found["ann"] | {"accumulates": 0}}
            forms |= {f"SNN, {steps} steps": snn for steps, snn in found["snn"].items()}
            for form, each in forms.items():
                counts = each["macs"] / 1e6, each["accumulates"] / 1e6
                rows.append([name, form, each["map50"], *counts, *each["joules"]])
    columns = [Column("Model"), Column("Form"), *_shares("mAP")]
    columns += [Column("Million MACs", ",.0f"), Column("Million ACs", ",.0f")]
    columns += [Column(form, "J") for form in ARITHMETIC]
    return Table("Energy of one held-out image", columns, rows)


def _lava(results):
    rows = [
        [name, *results[f"lava-{key}"].values()]
        for key, name in DETECTORS.items()
        if f"lava-{key}" in results
    ]
    columns = [Column("Model"), Column("Spikes", ",d"), Column("Differences", "d")]
    return Table("Real Lava against the CPU engine, on one held-out image", columns, rows)


def _mias(results):
    rows = []
    for key, (name, paper) in MIAS.items():
        folds = [v["ann"]["map50"] for k, v in results.items() if k.startswith(f"mias-{key}")]
        if folds:
            spread = np.std(folds, ddof=len(folds) > 1)
            rows.append([name, " ".join(f"{x:.3f}" for x in folds), np.mean(folds), spread, paper])
    columns = [Column("Detector"), Column("mAP by fold"), *_shares("Mean", "Deviation", "Paper")]
    return Table("MIAS, which stands in for the paper's mammograms", columns, rows)


def _runs(results, part, names, title, paper):
    rows = [
        [name, results[key]["parameters"] / 1e6, *_accuracy(results[key])[1:3], paper.get(name)]
        for name in names
        if (key := f"{part}-{name}") in results
    ]
    columns = [Column("Run"), Column("Million parameters", ".1f"), *_shares("mAP"), Column("95%")]
    return Table(title, [*columns, *_shares("Paper")], rows)


def tables(results):
    found = [
        _runs(results, "search", SEARCH, "Settings, on BUSI's validation images", {}),
        _runs(results, "design", [*DESIGNS, "taught"], "Designs, on an inner fold of BUSI", {}),
        _best(results),
        *_busi(results),
        _energy(results),
        _lava(results),
        _mias(results),
        _runs(results, "short", SHORT, "Short runs on BUSI", PAPER_SHORT),
    ]
    return [table.without_empty_columns() for table in found if table.rows]
