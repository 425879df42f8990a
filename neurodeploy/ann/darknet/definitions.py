"""YOLO networks, laid out as their published weights are: version 3 for COCO, the rest for VOC."""

from collections.abc import Callable

from .cfg import Section


def _section(kind: str, **options: object) -> Section:
    return Section(kind, {key.rstrip("_"): str(value) for key, value in options.items()})


_POOL = _section("maxpool", size=2, stride=2)


def _conv(filters: int, size: int = 3, stride: int = 1, normalised: int = 1) -> Section:
    shape = {"filters": filters, "size": size, "stride": stride, "pad": 1}
    return _section("convolutional", batch_normalize=normalised, activation="leaky", **shape)


def _predict(filters: int) -> Section:
    return _section("convolutional", filters=filters, size=1, activation="linear")


def _yolo(anchors: str, first: int) -> list[Section]:
    mask = f"{first},{first + 1},{first + 2}"
    return [_predict(3 * 85), _section("yolo", anchors=anchors, mask=mask, classes=80)]


def _finer(filters: int, join: int) -> list[Section]:
    """From just before a head to the next finer grid, joined with layer `join`."""
    grow = [_conv(filters, 1), _section("upsample", stride=2)]
    return [_section("route", layers=-4), *grow, _section("route", layers=f"-1,{join}")]


def _tiny_backbone() -> list[Section]:
    sections = [_section("net", width=416, height=416, channels=3)]
    for stage, stride in enumerate((2, 2, 2, 2, 2, 1)):
        sections += [_conv(16 << stage), _section("maxpool", size=2, stride=stride)]
    return [*sections, _conv(1024)]


def _region(anchors: str = "1.08,1.19,3.42,4.41,6.63,11.38,9.42,5.11,16.62,10.52") -> list[Section]:
    return [_predict(5 * 25), _section("region", anchors=anchors, classes=20, softmax=1)]


def _narrowed(filters: int) -> list[Section]:
    return [_conv(filters // 2, 1), _conv(filters)]


def _yolo_v1() -> list[Section]:
    sections = [_section("net", width=448, height=448, channels=3), _conv(64, 7, 2), _POOL]
    sections += [_conv(192), _POOL, *_narrowed(256), *_narrowed(512), _POOL]
    sections += [*_narrowed(512) * 4, *_narrowed(1024), _POOL, *_narrowed(1024) * 2]
    sections += [_conv(1024, stride=stride) for stride in (1, 2, 1, 1)]
    return [
        *sections,
        _section("local", filters=256, size=3, pad=1, activation="leaky"),
        _section("dropout"),
        _section("connected", output=7 * 7 * (20 + 3 * 5), activation="linear"),
        _section("detection", classes=20, coords=4, side=7, num=3, sqrt=1),
    ]


def _yolo_v2() -> list[Section]:
    sections = [_section("net", width=416, height=416, channels=3), _conv(32)]
    for stage, blocks in enumerate((0, 1, 1, 2, 2)):
        sections += [_POOL, _conv(64 << stage), *_narrowed(64 << stage) * blocks]
    finer = [_section("route", layers=-9), _conv(64, 1), _section("reorg", stride=2)]
    sections += [_conv(1024), _conv(1024), *finer, _section("route", layers="-1,-4"), _conv(1024)]
    anchors = "1.3221,1.73145,3.19275,4.00944,5.05587,8.09892,9.47112,4.84053,11.2364,10.0071"
    return [*sections, *_region(anchors)]


def _yolo_lite() -> list[Section]:
    sections = [_section("net", width=224, height=224, channels=3)]
    for filters in (16, 32, 64, 128, 128):
        sections += [_conv(filters, normalised=0), _POOL]
    return [*sections, _conv(256, normalised=0), *_region()]


def _tiny_yolo_v2() -> list[Section]:
    return [*_tiny_backbone(), _conv(1024), *_region()]


def _tiny_yolo_v3() -> list[Section]:
    anchors = "10,14,23,27,37,58,81,82,135,169,344,319"
    coarse = [_conv(256, 1), _conv(512), *_yolo(anchors, 3)]
    return [*_tiny_backbone(), *coarse, *_finer(128, 8), _conv(256), *_yolo(anchors, 0)]


def _yolo_v3() -> list[Section]:
    anchors = "10,13,16,30,33,23,30,61,62,45,59,119,116,90,156,198,373,326"
    sections = [_section("net", width=608, height=608, channels=3), _conv(32)]
    for stage, blocks in enumerate((1, 2, 8, 8, 4)):
        block = [*_narrowed(64 << stage), _section("shortcut", from_=-3)]
        sections += [_conv(64 << stage, stride=2), *block * blocks]
    for filters, first, join in ((512, 6, 61), (256, 3, 36), (128, 0, None)):
        sections += _narrowed(2 * filters) * 3 + _yolo(anchors, first)
        sections += _finer(filters // 2, join) if join else []
    return sections


BUILTIN: dict[str, Callable[[], list[Section]]] = {
    "tiny-yolo-v2": _tiny_yolo_v2,
    "tiny-yolo-v3": _tiny_yolo_v3,
    "yolo-lite": _yolo_lite,
    "yolo-v1": _yolo_v1,
    "yolo-v2": _yolo_v2,
    "yolo-v3": _yolo_v3,
}
