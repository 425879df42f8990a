"""How a detector chooses among its candidate boxes, where its file says so."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Suppression:
    """What the operations from `node` on did, before they were cut off the model's graph.

    A box needs `confidence`, and is dropped if a better one covers it by more than `overlap`: one
    of its class, or with `across_classes` any. With `best_class` it competes for one class alone.
    None stands for a number that the file does not fix. With `plain_boxes` the reader has
    decoded them itself: the outputs are corners, x first and in shares of the input, and scores.
    """

    node: str = ""
    overlap: float | None = None
    confidence: float = 0.0
    most: int | None = None
    most_per_class: int | None = None
    best_class: bool = False
    across_classes: bool = False
    plain_boxes: bool = False

    def __str__(self) -> str:
        rules = [f"scores from {self.confidence:g}"] * bool(self.confidence)
        if self.overlap is not None and self.overlap < 1:
            among = "across classes" if self.across_classes else "within a class"
            rules.append(f"overlaps up to {self.overlap:g} {among}")
        rules += ["each box's best class"] * self.best_class
        rules += [f"{self.most_per_class} boxes a class"] * bool(self.most_per_class)
        rules += [f"{self.most} boxes in all"] * bool(self.most)
        kept = f" It keeps {', '.join(rules)}." * bool(rules)
        return (
            f"Suppression ('{self.node}') stays on the host, so the outputs are the candidates "
            f"before it.{kept}"
        )
