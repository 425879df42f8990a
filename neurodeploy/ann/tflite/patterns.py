"""What TFLite's converter spells in a way of its own: dilated convolutions, and SSD's boxes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from ..channels_last import concatenate, move
from ..suppression import Suppression
from .flatbuffer import Flatbuffer, Operator

Decoder = Callable[[Sequence[Any]], list[Any]]

_CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")
_DILATED = [
    [*before, convolution, *after, "BATCH_TO_SPACE_ND"]
    for convolution in _CONVOLUTIONS
    for before, after in (([], []), (["EXPAND_DIMS"], ["RESHAPE"]), (["EXPAND_DIMS"], ["SQUEEZE"]))
]


def restore_dilations(file: Flatbuffer) -> None:
    """A convolution between SPACE_TO_BATCH_ND and its inverse is a dilated one, after padding."""
    operators, tensors = file.operators, file.tensors
    users = {number: place for place, each in enumerate(operators) for number in each.inputs}
    for start, spread in enumerate(operators):
        places = [start]
        while spread.kind == "SPACE_TO_BATCH_ND" and len(places) < 5:
            places.append(users.get(operators[places[-1]].outputs[0], start))
            if [operators[place].kind for place in places[1:]] in _DILATED:
                break
        else:
            continue
        join = operators[places[-1]]
        settings = [tensors[number] for number in (*spread.inputs[1:], join.inputs[2])]
        if any(each.data is None for each in settings):
            continue
        block, padding, crops = (each.stored() for each in settings)
        widths = np.pad(padding - crops, [(1, 1), (0, 0)]).astype(settings[1].dtype)
        tensors.append(replace(settings[1], shape=widths.shape, data=widths.ravel().view(np.uint8)))
        operators[start] = replace(spread, kind="PAD", inputs=[spread.inputs[0], len(tensors) - 1])
        operators[places[-1]] = replace(join, kind="DEQUANTIZE")
        for place in places:
            operators[place] = _dilated(operators[place], block.tolist())


def _dilated(operator: Operator, block: list[int]) -> Operator:
    if operator.kind in _CONVOLUTIONS:
        rows, columns = (1, *block)[-2:]
        options = operator.options | {"dilationHFactor": rows, "dilationWFactor": columns}
        return replace(operator, options=options)
    if operator.kind == "RESHAPE":  # Its stated shape has the blocks in the batch.
        return replace(operator, kind="SQUEEZE", options=operator.options | {"squeezeDims": [1]})
    return operator


def leave_out_suppression(file: Flatbuffer) -> tuple[Decoder, Suppression | None]:
    """End the file before SSD's post-processing, if it has that.

    Returns what turns the new outputs, as tensors or as arrays, into a detector's boxes and scores,
    and the rules by which the file chose among them.
    """
    final = file.operators[-1]
    if final.kind != "TFLite_Detection_PostProcess":
        return list, None
    options, stored = flexbuffers.Loads(final.options["custom"]), file.tensors[final.inputs[2]]
    anchors = stored.integers.dequantised(stored.stored()) if stored.integers else stored.stored()
    centres, sizes = anchors[:, [1, 0]], anchors[:, [3, 2]]
    units = np.array([options[f"{name}_scale"] for name in "xywh"], np.float32)
    classes = int(options["num_classes"])
    file.end_before(len(file.operators) - 1, final.inputs[:2])

    def decode(outputs: Sequence[Any]) -> list[Any]:
        codes, scores = outputs
        middle = move(lambda x: x[..., [1, 0]], codes) * (sizes / units[:2]) + centres
        logs = move(lambda x: x[..., [3, 2]], codes) / units[2:]
        half = (np.exp(logs) if isinstance(logs, np.ndarray) else logs.function("exp")) * sizes / 2
        boxes = concatenate([middle - half, middle + half], -1)
        return [boxes, move(lambda x: x[..., -classes:], scores)]  # Without the background.

    regular = bool(options.get("use_regular_nms"))
    return decode, Suppression(
        final.kind,
        overlap=float(options["nms_iou_threshold"]),
        confidence=float(options["nms_score_threshold"]),
        most=int(options["max_detections"]),
        most_per_class=int(options.get("detections_per_class", 100)) if regular else None,
        best_class=not regular,
        across_classes=not regular,
        plain_boxes=True,
    )
