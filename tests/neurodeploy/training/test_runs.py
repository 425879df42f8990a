"""A detector is trained on made-up scans, and then used through every command."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import neurodeploy as nd
from neurodeploy.cli import main
from neurodeploy.deployment import check_in_lava
from neurodeploy.runs import SHIPPED
from neurodeploy.training import Recipe, cross_validate, evaluate, open_run, predict, train
from tests.scans import save, write_busi

RECIPE = Recipe(backbone="small", size=64, epochs=25, batch_size=8, learning_rate=3e-3)
RECIPE = replace(RECIPE, augment="low", validate=False)
BRIEF = replace(RECIPE, epochs=2, pyramid=False, validate=True)
TWO_FOLDS = replace(BRIEF, folds=2, epochs=1)


def stop(row):
    raise KeyboardInterrupt


def edit(path, change):
    save(path, change(np.asarray(Image.open(path))))


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    return write_busi(tmp_path_factory.mktemp("scans"))


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    return write_busi(tmp_path_factory.mktemp("few"), (7, 5, 0))


@pytest.fixture(scope="module")
def run(scans, tmp_path_factory):
    return train(scans, tmp_path_factory.mktemp("run"), RECIPE, device="cpu").folder


@pytest.fixture
def command(capsys):
    def call(*words, status=0):
        with pytest.raises(SystemExit) as stop:
            main([*map(str, words), "--json"])
        printed = capsys.readouterr()
        assert stop.value.code == status, printed.err
        return printed.err if status else json.loads(printed.out)

    return call


def test_it_learns_and_is_scored_on_held_out_images(command, run, scans):
    scores = command("detect", "evaluate", run, "--data", scans)
    assert scores["images"] == len(open_run(run).split["test"]) < 14
    assert scores["map50"] > 0.7
    assert min(scores["classes"][name]["recall"] for name in ("benign", "malignant")) > 0.5
    assert command("detect", "evaluate", run, scans, "--include-seen")["images"] == 56


def test_training_images_are_known_under_other_names(command, run, scans, tmp_path):
    name = next(iter(open_run(run).split["train"]))
    shutil.copy(scans / name, tmp_path / "benign 9.png")
    shutil.copy(scans / name.replace(".png", "_mask.png"), tmp_path / "benign 9_mask.png")
    assert "trained on every image" in command("detect", "evaluate", run, tmp_path, status=1)


def test_a_run_deploys_and_its_spikes_are_explained(command, run, scans, tmp_path):
    data = "--calibration", scans, "--test", scans, "--method", "channel-percentile"
    report = command("deploy", run, *data, "--out", tmp_path / "out", "--lava-samples", 0)
    assert report["detection"]["images"] == len(open_run(run).split["test"])
    assert report["detection"]["sweep"][-1]["kept"] > 0.9
    assert report["settings"]["preprocessing"]["scan"]

    how = "--snn", tmp_path / "out" / "network.nir", "--unseen", "--limit", 4
    counts = command("explain", run, scans, *how, "--out", tmp_path / "maps")["counts"]
    found = {(each["network"], each["method"]): each["found"] for each in counts}
    assert len(found) == 8 and len({each["found"] + each["missed"] for each in counts}) == 1
    assert found["SNN", "Saliency mask"] == found["ANN", "Saliency mask"] >= 3
    assert len(list((tmp_path / "maps").rglob("*.png"))) == 4


def test_prediction_skips_masks_and_needs_no_spiking_network(command, run, few, tmp_path):
    rows = command("detect", "predict", run, few / "malignant", "--out", tmp_path)["rows"]
    assert {row["Network"] for row in rows} == {"ANN"} and len(list(tmp_path.iterdir())) == 5


def test_prediction_reads_no_annotation(run, few, tmp_path):
    (scans := tmp_path / "scans").mkdir()
    shutil.copy(few / "benign" / "benign (1).png", scans / "new.png")
    (scans / "new.txt").write_text("A report")
    (scans / "patients.csv").write_text("file,patient\nother.png,1")
    assert predict(run, scans, tmp_path / "out").rows[0][0] == "new.png"


def test_one_unmarked_image_does_not_cost_the_spiking_map(command, few, tmp_path):
    shutil.copytree(few / "malignant", tmp_path / "malignant")
    (tmp_path / "malignant" / "malignant (1)_mask.png").unlink()
    network = SHIPPED / "busi-small" / "network.nir"
    result = command("detect", "evaluate", "busi-small", network, tmp_path, "--include-seen")
    assert result["classes"][0]["objects"] == 4 and "research only" in result["notes"][-1]


def test_what_an_earlier_run_saw_is_not_held_out(run, scans):
    detector = open_run(run)
    name, text = next(iter(detector.split["test"].items()))
    detector.split["earlier"] = {"0": f"{int(text, 16) ^ 0b111:064x}"}  # As if it were resized.
    assert name in detector.cases(scans, "fitted").names


def test_a_detector_of_plain_lesions_is_scored_on_any_class(run, few):
    detector = replace(open_run(run), classes=["lesion"])
    assert detector.cases(few).classes == ["lesion"]


def test_folds_are_not_written_behind_a_single_run(run, few):
    with pytest.raises(nd.NeuroDeployError, match="single run"):
        cross_validate(few, run, BRIEF, overwrite=True)


def test_an_interrupted_run_resumes_to_the_same_weights(few, tmp_path):
    whole, epochs = train(few, tmp_path / "whole", BRIEF, device="cpu"), []
    with pytest.raises(KeyboardInterrupt):
        train(few, tmp_path / "cut", BRIEF, device="cpu", report=stop)
    with pytest.raises(nd.NeuroDeployError, match="unfinished"):
        open_run(tmp_path / "cut")
    with pytest.raises(nd.NeuroDeployError, match="other settings"):
        train(few, tmp_path / "cut", replace(BRIEF, seed=1))
    train(few, tmp_path / "cut", BRIEF, device="cpu", report=epochs.append)
    assert [row["epoch"] for row in epochs] == [2]
    resumed = open_run(tmp_path / "cut").model.state_dict()
    torch.testing.assert_close(resumed, whole.model.state_dict(), check_stride=False)

    with pytest.raises(nd.NeuroDeployError, match="exists already"):
        train(few, tmp_path / "cut", BRIEF)
    with pytest.raises(KeyboardInterrupt):
        train(few, tmp_path / "cut", replace(BRIEF, seed=1), overwrite=True, report=stop)
    assert open_run(tmp_path / "cut").recipe == BRIEF


def test_the_moving_average_is_another_model_and_resumes_too(few, tmp_path):
    recipe = replace(BRIEF, epochs=4, average=True)
    last = train(few, tmp_path / "last", replace(recipe, average=False), device="cpu")
    whole = train(few, tmp_path / "whole", recipe, device="cpu")
    assert [row["loss"] for row in whole.history] == [row["loss"] for row in last.history]
    assert not torch.equal(whole.model.predict.bias, last.model.predict.bias)
    with pytest.raises(KeyboardInterrupt):
        train(few, tmp_path / "cut", recipe, device="cpu", report=stop)
    resumed = train(few, tmp_path / "cut", recipe, device="cpu").model.state_dict()
    torch.testing.assert_close(resumed, whole.model.state_dict(), check_stride=False)


def test_transfer_keeps_all_but_the_predictor_of_other_classes(run, few, tmp_path):
    still = Recipe(size=64, epochs=1, learning_rate=1e-9, one_class=True)
    earlier, later = open_run(run), train(few, tmp_path, still, transfer=run, device="cpu")
    assert later.classes == ["lesion"] and later.recipe.backbone == "small"
    for name, weight in later.model.named_parameters():
        if not name.startswith("predict"):
            torch.testing.assert_close(weight, earlier.model.get_parameter(name))


def test_a_student_follows_its_teacher_and_is_not_scored_on_what_that_saw(command, few, tmp_path):
    free = replace(BRIEF, pyramid=True, anchors=False, validate=False, folds=2, epochs=3)
    teacher = train(few, tmp_path / "teacher", free)
    with torch.no_grad():
        teacher.model.predict.bias[4:] = torch.tensor([8, -8, 8])  # Sure that all is malignant.
    alone = train(few, tmp_path / "alone", replace(free, fold=2))
    taught = train(few, tmp_path / "taught", replace(free, fold=2), teacher=teacher)
    assert taught.model.predict.bias[5:].diff() > alone.model.predict.bias[5:].diff().relu()
    assert "trained on every image" in command("detect", "evaluate", taught.folder, few, status=1)
    with pytest.raises(nd.NeuroDeployError, match=r"student must be .* --no-anchors"):
        train(few, tmp_path / "other", replace(free, anchors=True), teacher=teacher)
    with pytest.raises(nd.NeuroDeployError, match="teacher has size 64"):
        train(few, tmp_path / "other", replace(free, size=96), teacher=teacher)


def test_cross_validation_holds_each_image_out_once(command, few, tmp_path):
    words = "detect", "train", "--data", few, "--out", tmp_path, "--cross-validate", "--folds", 2
    words += "--epochs", 1, "--size", 64, "--backbone", "small", "--no-pyramid", "--balance"
    first = command(*words)
    assert sum(fold["images"] for fold in first["folds"]) == 12
    written = (tmp_path / "fold-1" / "model.safetensors").stat().st_mtime_ns
    assert command(*words) == first
    assert (tmp_path / "fold-1" / "model.safetensors").stat().st_mtime_ns == written


def test_folds_of_edited_masks_are_never_passed_off_as_new(tmp_path):
    scans, out, epochs = write_busi(tmp_path / "scans", (4, 4, 0)), tmp_path / "out", []
    cross_validate(scans, out, TWO_FOLDS)
    edit(scans / "benign" / "benign (1)_mask.png", lambda mask: np.roll(mask, 1))
    with pytest.raises(nd.NeuroDeployError, match=r"fold-1 holds a run of other lesions.*--overw"):
        cross_validate(scans, out, TWO_FOLDS)

    def stop_in_second_fold(row):
        epochs.append(row)
        if len(epochs) == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cross_validate(scans, out, TWO_FOLDS, overwrite=True, report=stop_in_second_fold)
    with pytest.raises(nd.NeuroDeployError, match="different settings, images or lesions"):
        evaluate(out, scans)
    cross_validate(scans, out, TWO_FOLDS, report=epochs.append)
    assert len(epochs) == 3 and len(evaluate(out, scans).folds) == 2


@pytest.mark.parametrize("changed", ["lesions", "images", "starting weights", "0.2.0"])
def test_a_run_resumes_only_on_what_it_began_with(run, tmp_path, changed):
    scans, out = write_busi(tmp_path / "scans", (4, 4, 0)), tmp_path / "out"
    earlier, recipe = open_run(run), replace(RECIPE, epochs=2)
    with pytest.raises(KeyboardInterrupt):
        train(scans, out, recipe, earlier, report=stop)
    if changed == "lesions":
        edit(scans / "benign" / "benign (1)_mask.png", lambda mask: np.roll(mask, 1))
    elif changed == "images":  # Too little to change its signature.
        edit(scans / "benign" / "benign (1).png", lambda image: image + 1)
    elif changed == "starting weights":
        next(earlier.model.parameters()).data += 0.01
    else:
        record = json.loads((out / "run.json").read_text())
        (out / "run.json").write_text(json.dumps({k: record[k] for k in record if k != "digests"}))
    with pytest.raises(nd.NeuroDeployError, match=f"unfinished run of (other )?{changed}"):
        train(scans, out, recipe, earlier)


def test_overwriting_never_resumes_and_a_repeat_without_it_does(few, tmp_path):
    for overwrite, wanted in ((True, [1, 2]), (True, [1, 2]), (False, [2])):
        with pytest.raises(KeyboardInterrupt):
            train(few, tmp_path, BRIEF, overwrite=True, report=stop)
        epochs = []
        train(few, tmp_path, BRIEF, overwrite=overwrite, report=epochs.append)
        assert [row["epoch"] for row in epochs] == wanted
    assert {x.name for x in tmp_path.iterdir()} == {"run.json", "split.json", "model.safetensors"}


@pytest.mark.parametrize("job", [train, cross_validate])
def test_a_second_training_in_the_same_folder_is_told_of_the_first(few, tmp_path, job):
    def rival(row):
        with pytest.raises(nd.NeuroDeployError, match="Another run is writing"):
            job(few, tmp_path, replace(TWO_FOLDS, seed=1), overwrite=True)

    job(few, tmp_path, TWO_FOLDS, overwrite=True, report=rival)
    assert {open_run(x.parent).recipe.seed for x in tmp_path.rglob("run.json")} == {0}


@pytest.mark.parametrize("file", ["run.json", "split.json", "model.safetensors"])
def test_a_damaged_run_is_named(run, tmp_path, file):
    shutil.copytree(run, tmp_path / "copy")
    (tmp_path / "copy" / file).write_text("{}")
    with pytest.raises(nd.NeuroDeployError, match=r"copy (is|are) damaged"):
        open_run(tmp_path / "copy")


def test_the_shipped_detector_is_small_and_finds_lesions(data):
    assert sum(file.stat().st_size for file in (SHIPPED / "busi-small").iterdir()) < 5e6
    scores = evaluate("busi-small", data / "busi" / "malignant")
    assert scores.images == 42 and scores.map50 > 0.65


def test_the_saliency_product_spikes_alike_in_lava(run, scans):
    detector = open_run(run)
    (images,) = detector.images(scans, limit=8).head
    how = {"steps": 4, "spikes": "signed", "method": "channel-percentile"}
    check = check_in_lava(nd.convert(detector.source, images, **how), (images[:1],))
    assert check.matched and check.spikes > 1000
