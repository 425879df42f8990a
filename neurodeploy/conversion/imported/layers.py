"""A layer in integers. Its weights and levels are multiplied by a gain, and then rounded."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np

from neurodeploy_sim.core.formats import DECAY_UNIT
from neurodeploy_sim.core.imported_neurons import (
    CubaLIF,
    GeneralLIF,
    as_two_stages,
    generalised,
    input_gain,
)
from neurodeploy_sim.core.layers import Input, Layer
from neurodeploy_sim.core.network import IMPORTED, Network
from neurodeploy_sim.core.neurons import STATE_LIMIT, IntegrateAndFire, Neuron
from neurodeploy_sim.core.synapses import Connection
from neurodeploy_sim.core.validation import CURRENT_LIMIT

from .activity import Activity
from .rounding import GREATEST_MANTISSA, Rounder

Scaling = Literal["layer", "weight", "neuron", "fine"]

LEVELS = ("threshold", "reset", "drive", "offset", "floor")
GREATEST_LEVEL = STATE_LIMIT // 8
"""For a threshold or a bias, in the potential's units."""
GREATEST_POTENTIAL = 0.97 * STATE_LIMIT
NETX_EXPONENTS, LEAST_HOST_EXPONENT = range(2), -31
GREATEST_SHIFT = 13
"""Of a mantissa on its way into the potential: Loihi's exponent, and its LIF's six bits."""
MOST_PIECES = 3
"""Each takes synapse memory of its own."""
TRIED_GAINS = 16
LEAST_SWING = 32
"""In thresholds. Less room than this would risk the range for precision that nobody needs."""


def integer_layer(
    network: Network,
    layer: Layer,
    inputs: dict[str, Input],
    activity: Activity,
    scaling: Scaling,
    headroom: float,
    share: float,
) -> Layer:
    """`inputs` are the integer network's.

    The potential has room for `headroom` times its peak, and the gain is at most `share` of what
    that allows. With the scaling "fine", what rounding leaves of a weight gets a second synapse.
    """
    if fine := scaling == "fine":
        layer = replace(layer, neuron=generalised(layer.neuron))
    by_channel = layer.bias.shape[2:] == (1, 1)
    bias = layer.bias.ravel() if by_channel else np.zeros(layer.shape[0])
    stop = GREATEST_SHIFT + 2 - input_gain(layer.neuron).bit_length()
    one_piece = scaling == "layer"

    def rounder_for(each: Connection, weight: np.ndarray, bias: np.ndarray) -> Rounder:
        on_host = each.source in inputs and inputs[each.source].on_host
        for_netx = one_piece and not isinstance(layer.neuron, GeneralLIF)
        exponents = NETX_EXPONENTS if for_netx else range(stop)
        return Rounder(
            replace(each, weights=replace(each.weights, weight=weight)),
            bias,
            activity.moments[each],
            activity.windows[each],
            inputs[each.source].scale if on_host else 1,
            range(LEAST_HOST_EXPONENT, stop) if on_host else exponents,
            1 if one_piece else MOST_PIECES,
        )

    own = [(x, x.weights.weight, bias * (n == 0)) for n, x in enumerate(layer.connections)]
    rounders = [rounder_for(*each) for each in own]
    ranges = [inputs.get(c.source, network[c.source]).spike_range for c in layer.connections]
    peaks = activity.peaks[layer.name]
    swing = headroom * np.maximum(peaks, np.median(peaks))  # A quiet neuron may wake.
    swing = np.maximum(swing, LEAST_SWING * _threshold(layer))
    greatest = share * _greatest_gains(layer, rounders, ranges, swing)
    gains = _best_gains(layer, rounders, greatest, scaling == "neuron" or _has_own_gains(layer))

    coarse = [each.nearest(gains) for each in rounders] if fine else []
    for number, (parts, (each, weight, its_bias)) in enumerate(zip(coarse, own, strict=False)):
        unit = inputs[each.source].scale if each.source in inputs else 1
        held = sum(x.weights.weight * 2.0**x.weights.exponent for x in parts)
        left = weight - held / unit / gains.reshape(-1, 1, 1, 1)
        rounders[number] = rounder_for(each, left, its_bias)
    nearest = (*coarse, *(each.nearest(gains) for each in rounders))
    lost = sum((_host_floor(each, inputs, activity) for each in nearest), 0 * gains)
    pieces, biases = zip(
        *(each.round(gains, lost * (each is rounders[0])) for each in rounders), strict=True
    )
    column = gains.reshape(-1, 1, 1)
    bias = biases[0].reshape(1, -1, 1, 1) + (0 if by_channel else layer.bias * column)
    fires = hasattr(layer.neuron, "threshold")
    neuron = _neuron(layer.neuron, column if np.ptp(gains) else column[:1])
    inclusive = layer.name in network.metadata.get(IMPORTED, {}).get("inclusive", ())
    return replace(
        layer,
        neuron=_firing_at_threshold(neuron) if inclusive else neuron,
        connections=tuple(each for part in (*coarse, *pieces) for each in part),
        bias=_whole(bias),
        scale=layer.scale if fires else (layer.scale / column).astype(np.float32),
    )


def _has_own_gains(layer: Layer) -> bool:
    """Stock neurons share one threshold. Others lose nothing by having one for each channel."""
    neuron = layer.neuron
    uniform = isinstance(neuron, CubaLIF) and neuron.is_uniform
    return not (uniform or isinstance(neuron, IntegrateAndFire))


def _levels(neuron: Neuron) -> dict[str, Any]:
    values = {name: getattr(neuron, name, None) for name in LEVELS}
    return {name: each for name, each in values.items() if not isinstance(each, str | None)}


def _channel_peaks(values: Any) -> np.ndarray:
    return np.abs(np.array(values, ndmin=3)).max(axis=(-2, -1)).ravel()


def _threshold(layer: Layer) -> np.ndarray:
    return _channel_peaks(getattr(layer.neuron, "threshold", 0))


def _greatest_gains(
    layer: Layer, rounders: list[Rounder], ranges: list[tuple[int, int]], swing: np.ndarray
) -> np.ndarray:
    """For each channel, the gain that its weights, its levels and its potential leave room for."""
    levels = [_channel_peaks(each) for each in (layer.bias, *_levels(layer.neuron).values())]
    shift = input_gain(layer.neuron)
    needs = [each * shift / GREATEST_LEVEL for each in levels]
    up = down = np.zeros(layer.shape[0])
    for rounder, (low, high) in zip(rounders, ranges, strict=True):
        weights = rounder.values[:, 1:]
        needs.append(np.abs(weights).max(axis=1) / (GREATEST_MANTISSA << rounder.allowed[-1]))
        ends = np.array([low * weights, high * weights]) * rounder.connection.pooled
        up, down = up + ends.max(axis=0).sum(axis=1), down - ends.min(axis=0).sum(axis=1)
    needs.append((up + down) / (CURRENT_LIMIT / 4))
    # A leak bounds the potential for any input.
    worst = np.maximum(up, down) + sum(levels)
    if stages := as_two_stages(layer.neuron):
        for decay in (stages.current_decay, stages.decay):
            worst = worst * stages.decay_unit / np.maximum(_whole(decay).min(axis=(1, 2)), 1e-9)
    needs.append(np.minimum(worst, swing) * shift / GREATEST_POTENTIAL)
    need = np.max(np.broadcast_arrays(*needs), axis=0)
    return 1 / np.where(need > 0, need, need.max() or 1)


def _best_gains(
    layer: Layer, rounders: list[Rounder], greatest: np.ndarray, by_channel: bool
) -> np.ndarray:
    """Within an octave of the greatest, the gains that round best.

    They keep the threshold whole. A power of two is among them, since that keeps round numbers
    exact, and with them a potential that just reaches its threshold.
    """
    threshold = _threshold(layer)
    greatest = greatest if by_channel else np.full_like(greatest, greatest.min())
    wanted = greatest * 0.5 ** (np.arange(TRIED_GAINS)[:, None] / TRIED_GAINS)
    whole = np.floor(wanted * threshold)
    tried = np.where(whole > 0, whole / np.maximum(threshold, 1e-300), wanted)
    tried = np.r_[2 ** np.floor(np.log2(greatest))[None], tried]
    errors = np.square(np.rint(tried * threshold) / tried - threshold)
    errors += [sum(each.errors(gains) for each in rounders) for gains in tried]
    if not by_channel:
        return tried[errors.sum(axis=1).argmin()]
    return tried[errors.argmin(axis=0), np.arange(len(greatest))]


def _host_floor(pieces: list[Connection], inputs: dict[str, Input], activity: Activity) -> Any:
    """What each channel's current loses on average as the host rounds it down."""
    lost = 0
    for each in pieces:
        if (conv := each.weights).exponent < 0:
            source = inputs[each.source]
            x = np.rint(activity.examples[each.source] / source.scale)
            exact = replace(each, weights=replace(conv, exponent=0)).apply(x) * 2.0**conv.exponent
            lost = lost + (exact % 1).mean(axis=(0, 2, 3))
    return lost


def _whole(values: Any) -> np.ndarray:
    return np.rint(values).astype(np.int32)


def _neuron(neuron: Neuron, gains: np.ndarray) -> Neuron:
    if isinstance(neuron, IntegrateAndFire) and gains.size == 1:
        threshold, decay = _whole(neuron.threshold * gains).item(), round(neuron.decay)
        return replace(neuron, threshold=threshold, decay=decay, initial=_whole(neuron.initial))
    if not (stages := as_two_stages(neuron)):
        return neuron
    levels = {k: _whole(v * gains if v.any() else v) for k, v in _levels(stages).items()}
    if stages.spike_range[1] > 1 and "threshold" in levels:
        levels["threshold"] = levels["threshold"].clip(min=1)
    decays = {"current_decay": _whole(stages.current_decay), "decay": _whole(stages.decay)}
    signs = {"sign": _whole(stages.sign)} if isinstance(stages, GeneralLIF) else {}
    return replace(stages, **decays, **levels, **signs)


def _firing_at_threshold(neuron: Any) -> Neuron:
    """Whole potentials meet a whole threshold often, unless they leak by fractions."""
    if not isinstance(neuron, GeneralLIF) and np.any(neuron.decay % DECAY_UNIT):
        return neuron
    if isinstance(neuron, IntegrateAndFire) and neuron.reset == "subtract":
        return replace(neuron, initial=neuron.initial + 1)
    return replace(neuron, threshold=neuron.threshold - bool(np.min(neuron.threshold)))
