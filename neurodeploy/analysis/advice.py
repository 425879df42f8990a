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


def _options(
    cause: str, network: Network, layer: Layer, old: Settings, steps: int, saturated: float
) -> list[Option]:
    tune = old.method != "tuned", "method", 'Convert with method="tuned".'
    longer = True, "steps", f"Convert with steps={2 * steps}."
    calibrate = True, "calibration", "Calibrate on more samples, as varied as these."
    if cause == "clipping":
        on_purpose = old.method in ("tuned", "quick") and saturated < INTENDED_CLIPPING
        return [longer, calibrate] if on_purpose else [calibrate, tune, longer]
    if cause == "rounding":
        graded = 'Convert with spikes="graded", which makes each event a multiplication.'
        return [longer, (old.spikes != "graded" and old.exact, "spikes", graded), tune]
    if cause == "weights":
        coarse = old.weight_bits and old.weight_bits < old.formats.weight_bits
        roomy = "Lower max_steps, which leaves more of the chip's range to the weights."
        return [
            (coarse, "weight_bits", f"Convert with weight_bits={old.formats.weight_bits}."),
            (old.sparsity, "sparsity", f"Lower sparsity from {old.sparsity:g}."),
            (old.longest_run > 2 * old.steps, "max_steps", roomy),
            tune,
            calibrate,
        ]
    inputs = {source.name for source in network.inputs}
    encoded = old.encoding != "direct" and any(c.source in inputs for c in layer.connections)
    streaming = network.schedule == "streaming" and old.exact
    signed = 'Convert with spikes="signed", so that early spikes can be taken back.'
    phased = 'Convert with schedule="phased", which waits for all input but takes longer.'
    return [
        (encoded, "encoding", 'Convert with encoding="direct".'),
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
