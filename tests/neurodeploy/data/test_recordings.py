"""Video and sound files, against OpenCV and SciPy, and the command that streams them."""

import json
from fractions import Fraction

import cv2
import numpy as np
import pytest
from PIL import Image
from scipy.io import wavfile

import neurodeploy as nd
from neurodeploy.cli import main
from neurodeploy.data.video import writing_video
from tests.streams import SIDE, converted, moving_squares, small_cnn


def write_video(path, clip):
    with writing_video(path, Fraction(10)) as add:
        for frame in np.rint(clip * 255).astype(np.uint8):
            add(Image.fromarray(frame.transpose(1, 2, 0)).resize((4 * SIDE, 4 * SIDE)))
    return path


def by_opencv(path):
    file, frames = cv2.VideoCapture(str(path)), []
    while (frame := file.read()[1]) is not None:
        frames.append(frame[..., ::-1].transpose(2, 0, 1))
    return np.stack(frames)


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    for name, clip, length in zip(("a.mp4", "b.mkv"), moving_squares(2, 30), (30, 7), strict=True):
        write_video(folder / name, clip[:length])
    return folder


def test_a_video_gives_the_frames_that_opencv_does(videos):
    data = nd.open_data(videos / "a.mp4", (3, 4 * SIDE, 4 * SIDE))
    assert data.samples == 30
    assert np.abs(np.concatenate(list(data)) * 255 - by_opencv(videos / "a.mp4")).mean() < 1.5


def test_each_file_is_a_clip(videos):
    snn = nd.convert(small_cnn(), nd.open_data(videos, (3, SIDE, SIDE)), spikes="sigma-delta")
    data = nd.open_data(videos, snn, limit=35)
    data.batch_size = 4
    assert data.names[29:31] == ["a.mp4:29", "b.mkv:0"]
    frames = np.concatenate(list(data))
    long, short = (nd.simulate(snn, x[None]).events[0].sum(1) for x in np.split(frames, [30]))
    wanted = np.append((long[:5] + short) / 2, long[5:])
    np.testing.assert_array_equal(nd.energy(snn, data).over_time.events, wanted)


def test_the_command_draws_a_video_or_saves_the_answers(videos, tmp_path, capsys):
    nd.save(snn := converted(), tmp_path / "net.nir")
    wanted = nd.simulate(snn, nd.open_data(videos / "a.mp4", snn))
    for name in ("drawn.mp4", "answers.npz"):
        arguments = tmp_path / "net.nir", videos / "a.mp4", "--json", "--out", tmp_path / name
        with pytest.raises(SystemExit, match="0"):
            main(["stream", *map(str, arguments)])
        assert json.loads(capsys.readouterr().out)["events"] == wanted.events[0].sum(1).tolist()
    assert len(by_opencv(tmp_path / "drawn.mp4")) == 30
    np.testing.assert_array_equal(np.load(tmp_path / "answers.npz")["output"], wanted.output[0])


def test_a_sound_is_cut_into_overlapping_frames_or_their_spectra(tmp_path):
    samples = np.random.default_rng(0).integers(-9000, 9000, 1000, np.int16)
    wavfile.write(path := tmp_path / "noise.wav", 16000, samples)
    padded = np.pad(samples / 32768, (96, 24))
    windows = np.lib.stride_tricks.sliding_window_view(padded, 128)[::32]
    plain = nd.open_data(path, (1, 128), nd.Preprocessing(hop=32))
    np.testing.assert_allclose(np.concatenate(list(plain))[:, 0], windows)
    spectra = nd.open_data(path, (65,), nd.Preprocessing(hop=32, spectrum=True))
    np.testing.assert_allclose(np.concatenate(list(spectra)), abs(np.fft.rfft(windows)), atol=1e-4)
    wavfile.write(slow := tmp_path / "slow.wav", 8000, samples)
    with pytest.raises(nd.NeuroDeployError, match="8000 samples a second"):
        nd.open_data(slow, plain)
    with pytest.raises(nd.NeuroDeployError, match="State --hop"):
        nd.open_data(path, (128,))
    with pytest.raises(nd.NeuroDeployError, match="channel"):
        nd.open_data(path, (2, 128), nd.Preprocessing(hop=32))


@pytest.mark.parametrize("name", ["cut.mp4", "cut.wav", "list.mp4"])
def test_a_damaged_file_is_named(name, videos, tmp_path):
    (tmp_path / "other.mp4").write_bytes(whole := (videos / "a.mp4").read_bytes())
    playlist = b"ffconcat version 1.0\nfile other.mp4\n"
    (tmp_path / name).write_bytes(playlist if name == "list.mp4" else whole[:300])
    with pytest.raises(nd.NeuroDeployError, match=f"{name} cannot be read"):
        nd.open_data(tmp_path / name, (3, SIDE, SIDE))
