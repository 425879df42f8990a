"""Every key that a layer can have in Redmon's Darknet or AlexeyAB's, by what it does to results."""

import warnings

from .cfg import Section

_READ = {
    "convolutional": "filters size stride stride_x stride_y dilation pad padding groups "
    "batch_normalize cbn activation",
    "connected": "output batch_normalize activation",
    "local": "filters size stride pad activation",
    "maxpool": "size stride stride_x stride_y padding",
    "avgpool": "",
    "upsample": "stride scale",
    "reorg": "stride",
    "route": "layers groups group_id",
    "shortcut": "from activation",
    "sam": "from activation",
    "scale_channels": "from activation",
    "softmax": "groups temperature",
    "dropout": "",
    "cost": "",
    "yolo": "anchors num mask classes scale_x_y new_coords",
    "region": "anchors num classes softmax",
    "detection": "side num classes coords softmax sqrt",
}

_REFUSED: dict[str, dict[str, str | None]] = {
    "convolutional": {
        **dict.fromkeys(("antialiasing", "binary", "xnor", "flipped", "coordconv"), "0"),
        **dict.fromkeys(("dontload", "dontloadscales", "numload"), "0"),
        "share_index": None,
    },
    "connected": dict.fromkeys(("dontload", "dontloadscales"), "0"),
    "local": {"dontload": "0"},
    "maxpool": dict.fromkeys(("antialiasing", "maxpool_depth", "maxpool_zero_nonmax"), "0"),
    "reorg": dict.fromkeys(("reverse", "flatten", "extra"), "0"),
    "shortcut": {"weights_type": "none", "alpha": "1", "beta": "1"},
    "scale_channels": {"scale_wh": "0"},
    "softmax": {"spatial": "0", "tree": None},
    "region": {"coords": "4", "background": "0", "classfix": "0", "tree": None},
}
"""Keys that change the result and are not read, each with the value at which it does not."""

_NO_EFFECT = """
    absolute angle assisted_excitation beta_nms bias_match bin_output burnin_update class_scale
    clip cls_normalizer coord_scale counters_per_class delta_normalizer dets_for_show
    dets_for_track dont_update dontsave dot dropblock dropblock_size_abs dropblock_size_rel
    embedding_layer focal_loss forced grad_centr ignore_thresh iou_loss iou_normalizer iou_thresh
    iou_thresh_kind jitter label_smooth_eps learning_rate log map mask_scale max max_delta nms_kind
    noloss noobject_scale obj_normalizer object_scale objectness_smooth onlyforward out_channels
    probability random ratio reorg rescore resize reverse rotate show_details sim_thresh smooth
    sqrt stopbackward stream stretch stretch_sway sway thresh track_ciou_norm track_history_size
    train_only_bn truth truth_thresh type uc_normalizer wait_stream weights_normalization
"""
"""Keys for training, for scheduling, and for what Darknet does with the boxes afterwards."""


def _is_set(section: Section, key: str, neutral: str | None) -> bool:
    if section.options[key] == neutral:
        return False
    return neutral in (None, "none") or section.numbers(key) != [float(neutral or 0)]


def screened(section: Section, where: str) -> Section:
    """The section with only the keys that are read. Raises NotImplementedError if it cannot be."""
    if section.kind not in _READ:
        raise NotImplementedError(f"the section [{section.kind}] is not supported")
    read, refused = _READ[section.kind].split(), _REFUSED.get(section.kind, {})
    for key, value in section.options.items():
        if key in refused and _is_set(section, key, refused[key]):
            raise NotImplementedError(f"'{key}={value}' changes the result, and is not supported")
        if key not in (*read, *refused, *_NO_EFFECT.split()):
            warnings.warn(
                f"{where}: '{key}' is ignored, because Darknet reads no such key there. If the "
                "model comes from a fork that does, export it to ONNX with that fork.",
                stacklevel=2,
            )
    return Section(section.kind, {k: v for k, v in section.options.items() if k in read})
