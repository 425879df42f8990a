import numpy as np

from neurodeploy.data.labels import read_lines

WORDS = ["d é.png", "ü", "猫", "🐈", "señal", "ø,ß", "кот", "a b", "1", "naïve;œ"]


def test_short_utf_8_is_never_taken_for_another_encoding(tmp_path):
    rng = np.random.default_rng(0)
    for count in rng.integers(1, 5, 200):
        lines = list(map(str, rng.choice(WORDS, count)))
        (tmp_path / "names.txt").write_text("\n".join(lines), "utf-8")
        assert read_lines(tmp_path / "names.txt") == lines
