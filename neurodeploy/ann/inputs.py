"""What one sample is, from the shapes that a model file declares and from the example."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from neurodeploy_sim.core.errors import NeuroDeployError, UnsupportedError

from .builder import Shape
from .limits import check_inputs
from .model import Arrays
from .recurrent.states import count_states

Sizes = tuple[int | None, ...]
"""A declared shape. None is a free axis."""


@dataclass(frozen=True)
class Inputs:
    """Each input's shape for one sample. A file without a batch axis takes one sample at a time.

    So does a model whose last inputs are `states`. Their shapes are whole, since a state may have
    its batch axis anywhere. `dtypes` has, by their places, the types of token ids and masks.
    """

    shapes: list[Shape]
    batch_size: int | None
    has_batch_axis: bool = True
    states: int = 0
    dtypes: Mapping[int, str] = field(default_factory=dict)

    @property
    def batched(self) -> list[bool]:
        return [self.has_batch_axis] * (len(self.shapes) - self.states) + [False] * self.states

    def for_file(self, batch: Arrays) -> Arrays:
        batch = [x.astype(self.dtypes[n]) if n in self.dtypes else x for n, x in enumerate(batch)]
        return [x if has else x[0, ...] for x, has in zip(batch, self.batched, strict=True)]


def _with_states(declared: Mapping[str, Sizes], count: int, example: Arrays | None) -> Inputs:
    """The example may hold clips, with a frame axis that the file does not take."""
    main = next(iter(declared.values()))
    batched = len(main) > 1 and main[0] in (None, 1)
    frames = {name: sizes[batched:] for name, sizes in list(declared.items())[:-count]}
    pairs = zip(example or (), frames.values(), strict=False)
    firsts = [x[:, 0] if x.ndim == len(sizes) + 2 else x for x, sizes in pairs]
    states = [tuple(size or 1 for size in sizes) for sizes in list(declared.values())[-count:]]
    check_inputs(shapes := resolve_shapes(frames, firsts or None) + states)
    return Inputs(shapes, 1, batched, count)


def resolve_inputs(
    declared: Mapping[str, Sizes],
    outputs: Sequence[Sizes],
    example: Arrays | None,
    cells: bool = False,
) -> Inputs:
    """`outputs` are the outputs' declared shapes, empty where the file states none.

    `cells` says whether the model has recurrent layers.
    """
    if count := count_states(declared, outputs, [x.shape for x in example or ()], cells):
        return _with_states(declared, count, example)
    whole = list(declared.values())
    main = next((n for n, sizes in enumerate(whole) if len(sizes) > 1), 0)
    given = example[main].shape if example and main < len(example) else None
    if _has_batch_axis(whole[main], outputs, given):
        _require_sample_first(declared, batch_size := whole[main][0])
        shapes = resolve_shapes({name: sizes[1:] for name, sizes in declared.items()}, example)
        inputs = Inputs(shapes, batch_size)
    else:
        inputs = Inputs(resolve_shapes(declared, example), 1, has_batch_axis=False)
    check_inputs(inputs.shapes, inputs.batch_size)
    return inputs


def _has_batch_axis(sizes: Sizes, outputs: Sequence[Sizes], given: Shape | None) -> bool:
    if not sizes or (given and _fits(given[1:], sizes)):
        return False
    if len(sizes) == 1:
        return sizes[0] is None
    if (count := sizes[0]) is None or count == 1:
        return True
    # A fixed batch comes out again, alone or folded into the rows of an output.
    return any(
        not each or each[0] in (None, count) or (len(each) > 1 and (each[0] or 0) % count == 0)
        for each in outputs
    )


def _require_sample_first(declared: Mapping[str, Sizes], batch_size: int | None) -> None:
    advice = "export the model with the sample as this input's first axis, or with it as a constant"
    advice += ". If it is a state, leave it out of the data"
    misfits = {
        name: f"this input {f'has shape ({_text(sizes)})' if sizes else 'is a scalar'}; {advice}"
        for name, sizes in declared.items()
        if not sizes or sizes[0] not in (None, 1, batch_size)
    }
    if misfits:
        raise UnsupportedError(misfits)


def resolve_shapes(declared: Mapping[str, Sizes], example: Arrays | None) -> list[Shape]:
    """Each input's shape without the batch axis: the file's, with free axes from the example."""
    if example is not None and len(example) < len(declared):
        raise NeuroDeployError(
            f"The model has {len(declared)} inputs ({', '.join(declared)}), and the data only "
            f"{len(example)}. Pass the data as a tuple of arrays."
        )
    shapes = []
    for number, (name, sizes) in enumerate(declared.items()):
        wanted = _text(("samples", *sizes))
        if example is None:
            if None in sizes:
                raise NeuroDeployError(
                    f"The model's input '{name}' has shape ({wanted}). Pass sample data, or "
                    "--shape, to fix its size."
                )
            shapes.append(tuple(size for size in sizes if size is not None))
            continue
        given = tuple(example[number].shape)
        shape = given if given == sizes else given[1:]
        if not _fits(shape, sizes):
            moved = _fits(shape[-1:] + shape[:-1], sizes) or _fits(shape[1:] + shape[:1], sizes)
            hint = " Its axes are in another order: transpose it." if moved else ""
            raise NeuroDeployError(
                f"The data has shape {given}, but the model takes ({wanted}).{hint}"
            )
        shapes.append(shape)
    return shapes


def _text(sizes: Sequence[object]) -> str:
    return ", ".join("any" if size is None else str(size) for size in sizes)


def _fits(shape: Shape, sizes: Sizes) -> bool:
    return len(shape) == len(sizes) and all(
        size in (None, given) for given, size in zip(shape, sizes, strict=True)
    )
