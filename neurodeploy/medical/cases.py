"""Images with their lesions, whatever layout they came in."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from neurodeploy.tasks.detection.formats import Corners, Object
from neurodeploy_sim.core.errors import NeuroDeployError

LESION = "lesion"
"""The class of a lesion of which nothing more is known."""


@dataclass(frozen=True)
class Case:
    """One image. `objects` is empty if it is normal, and None if nobody has said.

    `patient` serves only to keep a person's images together. It is never shown or stored.
    `shapes` has the `silhouette` of each lesion whose outline is known, by its corners.
    """

    path: Path
    objects: Sequence[Object] | None
    patient: str | None = field(default=None, repr=False)
    shapes: Mapping[Corners, np.ndarray] = field(default_factory=dict, repr=False, compare=False)

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(sorted({str(each.label) for each in self.objects or () if not each.ignored}))


@dataclass(frozen=True)
class Collection:
    """`notes` say what was left out, and why. Its parts share the `signatures` read so far."""

    root: Path
    cases: Sequence[Case]
    notes: Sequence[str] = ()
    signatures: dict[Path, np.ndarray] = field(default_factory=dict, repr=False, compare=False)

    def __len__(self) -> int:
        return len(self.cases)

    @property
    def names(self) -> list[str]:
        return [case.path.relative_to(self.root).as_posix() for case in self.cases]

    @property
    def classes(self) -> list[str]:
        return sorted({label for case in self.cases for label in case.labels})

    def take(self, rows: Iterable[int]) -> "Collection":
        return replace(self, cases=[self.cases[row] for row in rows])

    def annotated(self) -> "Collection":
        """Without the images whose lesions are unknown. Some lesion must be known."""
        known = [case for case in self.cases if case.objects is not None]
        if not self.classes:
            raise NeuroDeployError(
                f"No lesion is marked in {self.root}. Put a mask beside each image, as "
                "NAME_mask.png, or use another layout of docs/medical-data.md. "
                + " ".join(self.notes)
            )
        unknown = len(self) - len(known)
        note = f"Left out, because their lesions are not marked: {unknown} of {len(self)} images."
        return replace(self, cases=known, notes=[*self.notes, *[note] * bool(unknown)])

    def as_one_class(self) -> "Collection":
        def merged(case: Case) -> Case:
            objects = case.objects and [each._replace(label=LESION) for each in case.objects]
            return replace(case, objects=objects)

        return replace(self, cases=list(map(merged, self.cases)))
