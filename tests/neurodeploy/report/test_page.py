import base64
import io
import json
import re
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import neurodeploy as nd
from neurodeploy.analysis import diagnosis, verdict
from neurodeploy.data import chunks
from neurodeploy.report import plots
from neurodeploy.runtime.backends import Simulator
from neurodeploy.tasks.detection.scoring import Evaluation, Outcome
from neurodeploy.tasks.detection.task import Detection
from neurodeploy_sim.core.errors import RangeError
from tests.small_classifier import ann_outputs, classifier

MARKUP = '<script>alert("&")</script>$\\x$'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data if self.lasttag != "style" else ""

    def pictures(self):
        encoded = (re.fullmatch(r"data:image/\w+;base64,(.*)", x)[1] for x in self.addresses)
        return [Image.open(io.BytesIO(base64.b64decode(each))) for each in encoded]


def test_the_page_opens_with_the_verdict_needs_nothing_else_and_keeps_names_as_text(tmp_path):
    model, snn, images = classifier()
    first, second, last = snn.layers
    reading = (replace(last.connections[0], source=MARKUP),)
    layers = first, replace(second, name=MARKUP), replace(last, connections=reading)
    labels = ann_outputs(model, images).argmax(1)
    names = [f"{MARKUP} {number}" for number in range(4)]
    found = nd.diagnose(model, replace(snn, layers=layers), images, labels, [2, 4], classes=names)
    found.save(tmp_path / "report.html", subject=MARKUP)
    html = (tmp_path / "report.html").read_text("utf-8")
    page = Page(html)
    assert not page.tags & {"script", "link", "iframe"} and "url(" not in html
    assert f"SNN: {MARKUP}" in page.text and f"{MARKUP}r = " in page.text
    order = ["Accuracy kept", f"{found.parity.snn_accuracy:.1%}", "Steps", "Energy against the ANN"]
    order += [
        "which are not the chip",
        "Fits one chip",
        "Lava",
        found.errors.finding.headline,
        "Errors by layer",
    ]
    assert re.search(".*".join(map(re.escape, order)), page.text, re.DOTALL)
    plots = 5
    assert len(page.pictures()) == plots + len(layers) + len(found.exhibits.worst)
    shown = set(map(int, found.exhibits.worst))
    assert shown and shown <= set(found.parity.disagreements)
    assert json.loads(found.render("json"))["errors"]["finding"]["layer"] in page.text
    with pytest.raises(nd.NeuroDeployError, match="exists already"):
        found.save(tmp_path / "report.html")


def test_only_a_few_samples_are_kept_however_they_arrive(monkeypatch):
    monkeypatch.setattr(diagnosis, "EXAMINED", (4, 10))
    model, snn, images = classifier()
    whole = nd.diagnose(model, snn, images, steps=[8, 32])
    monkeypatch.setattr(chunks, "CHUNK_SAMPLES", 4)
    with torch.inference_mode():
        streamed = nd.diagnose(model, snn, iter(np.split(images, 8)), steps=[8, 32])
    assert (streamed.parity.samples, streamed.errors.samples) == (40, 10)
    assert streamed.errors.costs == pytest.approx(whole.errors.costs)
    assert streamed.energy.to_dict() == nd.energy(snn, images, model).to_dict()
    assert streamed.exhibits.cores.to_dict() == nd.map_cores(snn, images).to_dict()
    for outcome in whole.parity.sweep:
        counted = nd.energy(snn, images, cost_models="45nm-fp32", steps=outcome.steps)
        assert outcome.joules == pytest.approx(counted.estimates["45nm-fp32"].snn)


def test_the_sweep_goes_on_to_twice_the_steps_unless_that_leaves_the_range(monkeypatch):
    def overflowing(simulator, *arguments, batches=Simulator._batches):
        if simulator.steps > 32:
            raise RangeError("any")
        return batches(simulator, *arguments)

    assert [each.steps for each in nd.diagnose(*classifier()).parity.sweep] == [4, 8, 16, 32, 64]
    monkeypatch.setattr(Simulator, "_batches", overflowing)
    assert [each.steps for each in nd.diagnose(*classifier()).parity.sweep] == [4, 8, 16, 32]


def test_the_verdict_names_the_steps_that_suffice_and_doubts_a_wide_interval():
    parity = nd.parity(*classifier(), steps=[4, 8, 16, 32])
    for outcome, agreement in zip(parity.sweep, (1, 0.9, 0.995, 1), strict=True):
        outcome.agreement = agreement
    assert verdict.steps_check(parity, None).detail.endswith("99% agreement from 16 steps")
    for lowest, status in ((0.97, "good"), (0.85, "doubtful")):
        detection = Evaluation(12, 0.3, 3, [Outcome(32, 0.3, 1, lowest, 1.2, 1, 0)], [], [])
        assert verdict.accuracy_check(parity, detection).status == status


def test_a_model_without_spikes_images_or_classes_gets_a_report():
    torch.manual_seed(0)
    model = nn.Conv1d(5, 2, 3)
    signals = np.random.default_rng(0).normal(size=(16, 5, 9)).astype(np.float32)
    found = nd.diagnose(model, nd.convert(model, signals, method="channel-percentile"), signals)
    text = Page(found._repr_html_()).text
    assert "Output error" in text and "Off by" in text and "Spikes\n" not in text


def test_a_detectors_samples_are_ranked_by_the_boxes_that_differ():
    boxes = np.tile(np.float32([[0, 0, 0.4, 0.4], [0.5, 0.5, 1, 1]]), (3, 1, 1))
    ann = np.tile(np.float32([[0.9, 0], [0, 0.9]]), (3, 1, 1))
    snn = np.float32([[[0.5, 0], [0, 0.6]], [[0.9, 0], [0, 0.1]], [[0, 0.9], [0, 0.9]]])
    assert Detection(2).distance([boxes, snn], [boxes, ann]).tolist() == [0, 1, 2]


def test_results_show_as_tables_and_plots_in_a_notebook():
    model, snn, images = classifier()
    page = Page(nd.parity(model, snn, images, steps=[8, 32])._repr_html_())
    assert "table" in page.tags and "Correlation" in page.text and len(page.pictures()) == 2


def test_the_errors_chart_has_distinct_labels_and_a_legend_of_true_shares():
    found = nd.diagnose(*classifier()).errors
    costs = np.random.default_rng(0).normal(size=(30, len(found.costs)))
    names = [
        f"model/block_{n}/BiasAdd;model/block/FusedBatchNormV3/ReadVariable" for n in range(30)
    ]
    layers = [
        replace(found.layers[0], name=name, costs=dict(zip(found.costs, row, strict=True)))
        for name, row in zip(names, costs / costs.sum(), strict=True)
    ]
    figure = plots.costs_by_layer(replace(found, layers=layers))
    assert len({label.get_text() for label in figure.axes[0].get_yticklabels()}) == 24
    legend = " ".join(text.get_text() for text in figure.legends[0].texts)
    assert sum(map(int, re.findall(r" (\d+)%", legend))) == pytest.approx(100, abs=2)
