import numpy as np
import pytest

from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.neurons import IntegrateAndFire, MaxPool
from neurodeploy_sim.core.synapses import Route, SumPool
from neurodeploy_sim.core.window import Window
from neurodeploy_sim.hardware import DoesNotFit, count_traffic, load_chip, place
from tests.sim.hardware.small_networks import SAME, chain, loihi1, ones


def held(placement, *keys):
    return [placement.by_core(key).tolist() for key in keys]


def test_dense_layers_by_hand():
    placement = place(chain((20, 1, 1), ones(10, 20), ones(3, 10)), loihi1(compartments=4))
    # An axon's 4 weights and its 10-bit header take one 8-byte word.
    assert held(placement, "neurons", "input_axons", "synapse_bytes", "output_axons") == [
        [4, 4, 2, 3],
        [20, 20, 20, 10],
        [160, 160, 160, 80],
        [4, 4, 2, 3],
    ]
    assert placement.layers["a"].binding(placement.chip) == "compartments"


@pytest.mark.parametrize(
    ("shape", "filters", "window", "stored", "axons"),
    [
        ((4, 8, 8), 8, SAME, 3528, 64),
        ((3, 9, 12), 5, Window((3, 2), (2, 1)), 640, 108),
        ((16, 14, 14), 4, Window((5, 5), padding=(2, 2, 2, 2)), 54872, 196),
        ((8, 15, 15), 16, Window((3, 3), (2, 2), (1, 1, 1, 1)), 2736, 225),
        ((32, 6, 6), 20, Window(), 1520, 36),
    ],
)
def test_shared_weights_take_what_nengo_loihi_builds(shape, filters, window, stored, axons):
    """Recorded from nengo-loihi 1.1.0: `conv2d_loihi_weights`, channels first, `Synapse.bits`."""
    placement = place(chain(shape, ones(filters, shape[0], window)), loihi1())
    assert held(placement, "synapse_bytes", "input_axons") == [[stored], [axons]]


def test_a_chip_may_store_a_kernel_once():
    placement = place(chain((4, 8, 8), ones(8, 4, SAME)), loihi1(convolution="kernel"))
    # 288 weights: four entries of 64 in 9 words each, and one of 32 in 5.
    assert held(placement, "synapse_bytes") == [[8 * (4 * 9 + 5)]]


def test_a_subtractive_reset_takes_a_synapse_and_both_axons():
    network = chain((2, 1, 1), ones(5, 2), neuron=IntegrateAndFire(1))
    counts = held(place(network, loihi1()), "input_axons", "output_axons", "synapse_bytes")
    assert counts == [[2 + 5], [5 + 5], [8 * (2 + 5)]]


def test_an_averages_pixels_share_the_weights_behind_it():
    network = chain((6, 4, 4), ones(5, 6), wiring=(SumPool(Window((4, 4))),))
    # 30 weights of 8 bits, each with a 6-bit index, and a header: 430 bits.
    assert held(place(network, loihi1()), "input_axons", "synapse_bytes") == [[16], [56]]


def test_a_maximum_keeps_a_compartment_for_each_input():
    network = chain((1, 1, 9), ones(1, 1), neuron=MaxPool(0, 1, Window((1, 3), (1, 2))))
    counts = held(place(network, loihi1(compartments=7)), "neurons", "compartments", "input_axons")
    assert counts == [[2, 2], [7, 7], [5, 5]]  # Both cores need the middle input.


def test_output_axons_split_a_layer_that_feeds_many_cores():
    placement = place(chain((4, 1, 1), ones(1000, 4), ones(1000, 1000)), loihi1())
    # Each of 1,000 axons gets 16 of a core's 16,384 words, which hold up to 118 weights.
    assert [each.cores.size for each in placement.layers.values()] == [3, 9]
    bound = [each.binding(placement.chip) for each in placement.layers.values()]
    assert bound == ["output_axons", "synapse_bytes"]


def test_a_layer_is_cut_so_that_its_source_can_reach_it():
    wide = ones(1024, 1024, SAME)
    placement = place(
        chain((8, 13, 13), ones(1024, 8), wide, ones(125, 1024)), loihi1(output_axons=4000)
    )
    # The fewest cores hold one channel each, and would be too many for a neuron of "a".
    assert placement.layers["b"].box[0] > 1 and placement.by_core("output_axons").max() <= 4000


def test_a_recurrent_layer_sends_to_all_its_own_cores():
    placement = place(chain((2, 1, 1), ones(6, 2), loop=ones(6, 6)), loihi1(compartments=2))
    assert held(placement, "input_axons", "output_axons") == [[8] * 3, [2 * 3 + 2] * 3]


def test_upsampling_and_concatenation_keep_weights_shared():
    doubled = np.arange(2 * 4 * 4).reshape(2, 4, 4).repeat(2, 1).repeat(2, 2)
    route = Route(np.concatenate([np.full((3, 8, 8), -1), doubled]))
    placement = place(chain((2, 4, 4), ones(3, 5), wiring=(route,)), loihi1())
    # One pattern: 2 channels reach 3 channels at 4 places, with 8 bits of weight and 8 of index.
    assert held(placement, "input_axons", "synapse_bytes") == [[16], [56]]


def test_traffic_by_hand():
    chip = loihi1(compartments=2, cores=4, cores_per_tile=1, mesh_height=2)
    traffic = count_traffic(place(chain((1, 1, 1), ones(2, 1), ones(8, 2)), chip))
    # Core 0 reaches the three others of its 2 x 2 mesh, and one on the next chip.
    assert traffic.sent.tolist() == [8, 2, 2, 2, 2]
    assert traffic.received.tolist() == [1, 2, 2, 2, 2]
    assert (traffic.off_chip[0], traffic.hops_across[0], traffic.hops_down[0]) == (2, 4, 4)


@pytest.mark.parametrize(
    ("network", "chip", "chips", "message"),
    [
        (
            chain((5000, 1, 1), ones(2, 5000)),
            loihi1(),
            None,
            "'a' does not fit Loihi 1: one neuron needs 5,000 input axons, and a core has 4,096. "
            "Give it fewer inputs",
        ),
        (
            chain((8192, 4, 4), ones(1, 8192, Window((4, 4)))),
            loihi1(convolution="kernel"),
            None,
            "'a' .* 147,456 synapse bytes, and a core has 131,072",
        ),
        (
            chain((1, 1, 1), ones(1, 1), ones(40, 1)),
            loihi1(compartments=4, output_axons=8),
            None,
            "'a' .* 10 output axons, and a core has 8. .* narrow the layers that it feeds",
        ),
        (
            chain((1, 40, 40), ones(1, 1), neuron=MaxPool(0, 1, Window((40, 40)))),
            loihi1(),
            None,
            "'a' .* 1,601 compartments, and a core has 1,024. Pool in several stages",
        ),
        (
            chain((1, 1, 1), ones(4, 1), ones(20, 4)),
            loihi1(compartments=2, cores=5),
            2,
            "needs 12 cores .* limit is 10 .* at layer 'b'. Allow 3 chips, .* 'b' takes 10 cores",
        ),
    ],
)
def test_a_misfit_gets_the_layer_the_count_the_limit_and_a_remedy(network, chip, chips, message):
    with pytest.raises(DoesNotFit, match=message):
        place(network, chip, chips)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cores = 4", "required field `source`"),
        ("{}neurons = 4", "unknown key 'neurons'; the keys are"),
        ("{}input_axons = 0", "`int` >= 1 .*input_axons"),
        ("{}places = 2.5", "got `float` .*places"),
        ("{}programmable = 1", "`bool`.*programmable"),
        ('{}convolution = "shared"', "'shared' .*convolution"),
        ("{}[costs]\nsource = 'x'\nstatic_watts = 1", "required field `time_scale`"),
        ("{}[costs]\nstatic_watts = nan", "static_watts"),
        ("cores: 4", "not TOML"),
    ],
)
def test_bad_chip_files_are_named(tmp_path, text, message):
    least = 'source = "x"\ncores = 4\ncompartments = 8\nsynapse_bytes = 64\n'
    (tmp_path / "mine.toml").write_text(text.format(least))
    with pytest.raises(NeuroDeployError, match=f"mine.toml .*{message}"):
        load_chip(tmp_path / "mine.toml")
