"""Shortens exporters' long layer names, so that what tells them apart is left."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import groupby

LENGTH = 40
GAP = "…"

_WORD = re.compile(r"[\W_]*(?:[^\W_]+(?:[._]\d+)*|$)")
"""With the separator before it and the numbers after it, as in "/blocks.3"."""


def _label(words: list[str | None]) -> str:
    """A separator beside a gap says nothing."""
    runs = ("".join(filter(None, run)) for _, run in groupby(words, bool))
    parts = [part.lstrip("/.;:_") if n and part else part or GAP for n, part in enumerate(runs)]
    return "".join(parts)


def _families(words: dict[str, list[str | None]]) -> list[dict[str, list[int]]]:
    """Where each name has words that differ only in their numbers. The least telling come first.

    Those are words that their name has had already, and then those with fewest other spellings.
    """
    places: dict[tuple[bool, str], dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    spellings = defaultdict(set)
    for name, own in words.items():
        bare = [(word or "").lstrip("/.;:_") for word in own]
        for place, word in enumerate(bare):
            family = word not in bare[:place], re.sub(r"\d+", "0", word)
            places[family][name].append(place)
            spellings[family].add(word)

    def worth(family: tuple[bool, str]) -> tuple[bool, float]:
        return family[0], len(spellings[family]) / len(places[family])

    return [places[family] for family in sorted(places, key=worth)]


def short_names(names: Iterable[str], length: int = LENGTH) -> dict[str, str]:
    """For each name a label of at most `length` letters. Different names get different labels."""
    labels = {name: name for name in names}
    words = {name: _WORD.findall(name)[:-1] for name in labels if len(name) > length}
    long = set(words)
    for family in _families(words):
        # What all long names share goes even where there is room, so that they look alike.
        spelt = {words[name][places[0]] for name, places in family.items()}
        shared = len(long) > 1 and family.keys() == long and len(spelt) == 1
        trial = {
            name: [None if place in places else word for place, word in enumerate(words[name])]
            for name, places in family.items()
            if shared or len(labels[name]) > length
        }
        tried = labels | {name: _label(kept) for name, kept in trial.items()}
        if len(set(tried.values())) == len(labels) and GAP not in tried.values():
            labels, words = tried, words | trial
    return _cut(labels, length)


def _cut(labels: dict[str, str], length: int) -> dict[str, str]:
    """Words that are still too long lose their middle, and a number if they are then alike."""

    def fitted(label: str, room: int) -> str:
        return (
            label
            if len(label) <= room
            else f"{label[: room // 3]}{GAP}{label[room // 3 + 1 - room :]}"
        )

    counts = Counter(fitted(label, length) for label in labels.values())
    for number, (name, label) in enumerate(labels.items(), 1):
        mark = f" ({number})" * (len(label) > length and counts[fitted(label, length)] > 1)
        labels[name] = fitted(label, length - len(mark)) + mark
    return labels


def first_few(items: list[str], most: int, between: str = ", ") -> str:
    return between.join(items[:most]) + f" and {len(items) - most} more" * (len(items) > most)
