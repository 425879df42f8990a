from dataclasses import replace
from math import inf

import numpy as np
import pytest
import torch
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import neurodeploy as nd
from benchmarks import models, stdp_dense
from neurodeploy.deployment import check_in_lava
from neurodeploy.stdp import PRESETS, Coding, Preset, Stage, StdpFeatures, encode, forest_for
from neurodeploy.stdp.coding import grey_images, spike_trains
from neurodeploy.stdp.events import Events
from neurodeploy.stdp.features import random_start
from neurodeploy.stdp.learning import learn
from tests.neurodeploy.stdp.samples import bars, small_preset

PIXELS, LABELS = bars(12)


def test_one_presentation_by_hand():
    """Map 1 fires in step 1. Inputs up to then are strengthened, later and silent ones weakened."""
    trains = np.zeros((1, 3, 4, 1, 1), bool)
    trains[0, [0, 1, 2], [0, 1, 2]] = True
    weights = np.float32([[0.6] * 4, [0.8] * 4]).reshape(2, 4, 1, 1)
    stage = Stage(2, 1, threshold=1, pool=0, winners=2, radius=0, presentations=1)
    learn(weights, stage, Events.of(trains), np.array([0]), "S1")
    up, down = 0.8 + 0.004 * 0.8 * 0.2, 0.8 - 0.003 * 0.8 * 0.2
    np.testing.assert_allclose(weights[..., 0, 0], [[0.6] * 4, [up, up, down, down]], rtol=1e-6)


@pytest.mark.parametrize(
    ("seed", "preset"),
    list(
        enumerate(
            [
                small_preset(),
                small_preset(last_threshold=5, filters="dog"),
                small_preset(code="poisson", density=0.5),
                small_preset(steps=1, size=13),
            ]
        )
    ),
)
def test_training_and_features_match_dense_pytorch(seed, preset):
    images = grey_images(PIXELS, preset.coding.size)
    source, starts = random_start(preset, len(images), seed)
    trains = spike_trains(images, preset.coding, source)
    waves = list(torch.from_numpy(trains.cumsum(axis=1, dtype=np.float32)))
    layers = stdp_dense.train(waves, preset.stages, *zip(*starts, strict=True))
    for kind in ("potentials", "spikes"):
        ours = StdpFeatures(preset, kind, random_state=seed).fit(images)
        for learnt, layer, (initial, _) in zip(ours.weights_, layers, starts, strict=True):
            np.testing.assert_array_equal(learnt, layer.weights)
            assert np.abs(learnt - initial).max() > 0.05
        dense = list(map(stdp_dense.Layer, ours.stages_for(kind, images), ours.weights_))
        features = ours.transform(images)
        np.testing.assert_allclose(features, stdp_dense.features(dense, waves), rtol=1e-6)
        assert features.any()


@pytest.mark.parametrize("code", ["latency", "poisson"])
@pytest.mark.parametrize("kind", ["potentials", "spikes"])
def test_features_are_the_saved_networks_output(kind, code, tmp_path):
    extractor = StdpFeatures(small_preset(layers=2, code=code), kind).fit(PIXELS)
    nd.save(extractor.network_, tmp_path / "net.nir")
    network, features = nd.load(tmp_path / "net.nir"), extractor.transform(PIXELS)
    assert len(np.unique(features)) > 2
    for backend in ("reference", "cpu"):
        run = nd.simulate(network, encode(network, PIXELS), backend, record=True)
        np.testing.assert_array_equal(run.output, features)
        assert all(counts.max() == 1 for counts in run.spike_counts.values())
    np.testing.assert_array_equal(extractor.transform(PIXELS[5:6]), features[5:6])


@pytest.mark.parametrize("kind", ["potentials", "spikes"])
def test_lava_gives_the_same_spikes(kind):
    network = StdpFeatures(small_preset(layers=2), kind).fit(PIXELS).network_
    check = check_in_lava(network, (encode(network, PIXELS[:2]),))
    assert check.matched and check.spikes > 100


def test_pipelines_and_cross_validation():
    pixels, labels = bars(60)
    preset = replace(small_preset(layers=1), forest_trees=20)
    pipeline = make_pipeline(StdpFeatures(preset), forest_for(preset))
    assert cross_val_score(pipeline, pixels.reshape(60, -1), labels, cv=2).min() > 0.9
    extractor = pipeline.fit(pixels, labels)[0]
    assert (
        len(extractor.get_feature_names_out()) == extractor.transform(pixels).shape[1] == 6 * 9 * 9
    )


def test_the_seed_decides_and_labels_do_not():
    def features(seed, labels):
        return StdpFeatures(small_preset(), random_state=seed).fit_transform(PIXELS, labels)

    np.testing.assert_array_equal(features(1, LABELS), features(1, None))
    assert not np.array_equal(features(1, None), features(2, None))


def test_the_default_is_the_papers_network():
    extractor = StdpFeatures(learn=False).fit(PIXELS)
    shapes = [(30, 6, 5, 5), (250, 30, 3, 3), (200, 250, 5, 5)]
    assert [weights.shape for weights in extractor.weights_] == shapes
    assert extractor.network_["S3"].shape == (200, 5, 5)
    constants = [(s.threshold, s.winners, s.radius) for s in PRESETS["paper"].stages]
    assert constants == [(15, 5, 3), (10, 8, 2), (inf, 1, 0)]
    assert extractor.transform(PIXELS).shape == (12, 200)


def test_learning_helps_on_digits(data):
    (images, labels), preset = models.mnist("train"), replace(PRESETS["shallow"], forest_trees=40)

    def accuracy(learn):
        features = StdpFeatures(preset, learn=learn).fit(images[:400]).transform(images[:700])
        forest = forest_for(preset).fit(features[:400], labels[:400])
        return forest.score(features[400:], labels[400:700])

    assert accuracy(learn=True) > 0.85 > accuracy(learn=False)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: StdpFeatures("deep").fit(PIXELS), "no preset 'deep'"),
        (lambda: StdpFeatures(features="rates").fit(PIXELS), "potentials or spikes"),
        (lambda: StdpFeatures(small_preset()).fit(0 * PIXELS), "No spike reaches layer S1"),
        (lambda: Preset(PRESETS["paper"].stages, Coding(size=5)), "nothing for pool C2"),
        (lambda: Preset(PRESETS["paper"].stages[::-1]), "only the last"),
        (lambda: Coding(steps=256), "from 1 to 255"),
    ],
)
def test_bad_settings_are_refused(attempt, message):
    with pytest.raises(nd.NeuroDeployError, match=message):
        attempt()
