"""The setting that removes a cause of error, given those that the conversion had."""

from neurodeploy.conversion.settings import Settings
from neurodeploy_sim.core.layers import Layer
from neurodeploy_sim.core.network import Network

TITLES = {
    "clipping": "Clipping",
    "rounding": "Rounding",
    "weights": "Weight quantisation",
    "timing": "Spike timing",
}
EXPLANATIONS = {
    "clipping": "Its values go beyond what its greatest firing rate stands for.",
    "rounding": "Its spikes are too few to tell its values apart.",
    "weights": "Its weights and biases differ from the model's, by their rounding or by tuning.",
    "timing": "Its input arrives unevenly, so it fires too early or too late.",
}

INTENDED_CLIPPING = 0.05
"""A conversion may clip about this share of values, to round the rest finely in few steps."""

Option = tuple[object, str, str]
"""Whether it applies, the keyword of `convert`, and what to do."""


WEIGHTED = 'Convert with spikes="weighted", which takes less energy but needs microcode.'
CALIBRATE = True, "calibration", "Calibrate on more samples, as varied as these."


def _framed_options(cause: str, network: Network, old: Settings) -> list[Option]:
    lower = f"Convert with tolerance={old.aim / 2:g}, for about a third more"
    finer = True, "tolerance", f"{lower} energy."
    if cause == "clipping":
        more = "Convert without a limit on steps, for a longer latency."
        return [(old.steps == network.steps > 1, "steps", more), CALIBRATE, finer]
    return [*(_weight_options(old) if cause == "weights" else ()), finer, CALIBRATE]


def _weight_options(old: Settings) -> list[Option]:
    coarse = old.weight_bits and old.weight_bits < old.formats.weight_bits
    bits = f"Convert with weight_bits={old.formats.weight_bits}, which may take more cores."
    roomy = "Lower max_steps, which leaves more of the chip's range to the weights."
    return [
        (coarse, "weight_bits", bits),
        (old.sparsity, "sparsity", f"Lower sparsity from {old.sparsity:g}, for more energy."),
        (old.longest_run > 2 * old.steps, "max_steps", roomy),
    ]


def _options(
    cause: str, network: Network, layer: Layer, old: Settings, steps: int, saturated: float
) -> list[Option]:
    if network.is_framed:
        return _framed_options(cause, network, old)
    tune = old.method != "tuned", "method", 'Convert with method="tuned".'
    longer = True, "steps", f"Convert with steps={2 * steps}, for twice the energy and latency."
    if cause == "clipping":
        on_purpose = old.method in ("tuned", "quick") and saturated < INTENDED_CLIPPING
        return [longer, CALIBRATE] if on_purpose else [CALIBRATE, tune, longer]
    if cause == "rounding":
        return [longer, (old.exact, "spikes", WEIGHTED), tune]
    if cause == "weights":
        return [*_weight_options(old), tune, CALIBRATE]
    inputs = {source.name for source in network.inputs}
    encoded = old.encoding != "direct" and any(c.source in inputs for c in layer.connections)
    streaming = network.schedule == "streaming" and old.exact
    direct = 'Convert with encoding="direct", which moves the first layer to the host.'
    signed = (
        'Convert with spikes="signed", which can take early spikes back but needs microcode and '
        "sends more."
    )
    phased = (
        'Convert with schedule="phased", which waits for all input. That multiplies the latency '
        "by the depth, and on Loihi the waiting neurons take energy."
    )
    return [
        (encoded, "encoding", direct),
        (old.reset == "zero" and not old.neuron, "reset", 'Convert with reset="subtract".'),
        (old.neuron, "neuron", "Convert with neuron=None: this one loses charge."),
        (streaming and layer.spike_range[0] == 0, "spikes", signed),
        (streaming, "schedule", phased),
        longer,
    ]


def advise(
    cause: str, network: Network, layer: Layer, settings: Settings, steps: int, saturated: float
) -> tuple[str, str]:
    """The first setting to change, and in words that and the next best."""
    options = _options(cause, network, layer, settings, steps, saturated)
    (setting, first), *others = [(name, text) for applies, name, text in options if applies]
    return setting, " ".join([first, *(f"Or {t[0].lower()}{t[1:]}" for _, t in others[:1])])
