"""A cluster of real worker processes on this machine gives one machine's results."""

import os
import signal
import sys
import time
from functools import partial
from itertools import count, islice

import numpy as np
import pytest
import torch
from distributed import Client, LocalCluster

import neurodeploy as nd
from neurodeploy.data import chunks
from neurodeploy.runtime import cluster
from neurodeploy.runtime.cluster import map_batches
from neurodeploy_sim.core.errors import RangeError
from tests import recurrent_models
from tests.networks import assert_same_run, random_inputs, random_network
from tests.small_classifier import classifier
from tests.streams import converted, moving_squares, small_cnn


def local_cluster(workers):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": 0}
    return LocalCluster(n_workers=workers, threads_per_worker=1, scheduler_port=0, **options)


@pytest.fixture(scope="module")
def client():
    with local_cluster(2) as workers, Client(workers, set_as_default=False) as connected:
        yield connected


def test_results_come_in_order_and_values_arrive_unchanged(client):
    def echo(shared, batch):
        time.sleep(0.02 * (batch[1] % 3))
        return shared, batch

    # To Dask, a tuple that starts with a function is a task.
    shared, batches = {"task": (abs, -1)}, [(abs, number) for number in range(9)]
    assert list(map_batches(echo, shared, batches, client)) == [(shared, b) for b in batches]


def test_shared_is_one_object_on_each_worker(client):
    def identify(shared, batch):
        time.sleep(0.05)
        return os.getpid(), id(shared)

    seen = set(map_batches(identify, np.zeros(1000), range(24), client))
    assert len(seen) == len({pid for pid, _ in seen}) == 2


def test_an_endless_source_is_read_only_a_little_ahead(client):
    source = count()
    results = map_batches(lambda shared, batch: shared * batch, 2, source, client)
    assert list(islice(results, 5)) == [0, 2, 4, 6, 8]
    results.close()
    assert next(source) <= 5 + 2 * cluster.BATCHES_PER_THREAD


def test_a_workers_error_reaches_the_caller(client):
    def fail(shared, batch):
        raise RangeError(shared)

    with pytest.raises(RangeError, match="layer 'conv'"):
        list(map_batches(fail, "conv", range(3), client))


@pytest.mark.parametrize("kind", ["module", "onnx", "pt2"])
def test_a_parity_sweep_equals_one_machines(client, kind, tmp_path):
    model, snn, images = classifier()
    example, path = (torch.as_tensor(images[:2]),), tmp_path / f"model.{kind}"
    if kind == "onnx":
        names = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}}
        torch.onnx.export(model, example, path, dynamo=False, **names)
    elif kind == "pt2":
        batch = ({0: torch.export.Dim("batch")},)
        torch.export.save(torch.export.export(model, example, dynamic_shapes=batch), path)
    if kind != "module":
        model, snn = path, nd.convert(path, images, method="quick")
    labels = np.arange(len(images)) % 4
    spread, local = (
        nd.parity(model, snn, np.split(images, 8), labels, [4, 32], "reference", scheduler=each)
        for each in (client, None)
    )
    assert spread.render("json") == local.render("json")


@pytest.mark.parametrize("kind", ["weighted", "sigma-delta", "recurrent"])
def test_framed_networks_give_one_machines_parity_and_energy(client, kind, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_SAMPLES", 4)
    model, data = small_cnn(), moving_squares(3, 6, seed=1)
    if kind == "recurrent":
        model, data = recurrent_models.WHOLE["gru, last step"]().eval(), recurrent_models.clips(20)
    data = data.reshape(-1, *data.shape[2:]) if kind == "weighted" else data
    snn = converted() if kind == "sigma-delta" else nd.convert(model, data, spikes="weighted")
    for call in (partial(nd.parity, model, snn), partial(nd.energy, snn)):
        spread, local = (call(data, scheduler=each) for each in (client, None))
        assert spread.render("json") == local.render("json")


def test_simulation_survives_the_death_of_every_worker(client):
    network = random_network(0, encoding="poisson")
    inputs = random_inputs(network, 48)

    def batches():
        for number, batch in enumerate(np.split(inputs, 16)):
            if number == 8:
                for pid in client.run(os.getpid).values():
                    os.kill(pid, signal.SIGKILL)
            yield batch

    before = set(client.run(os.getpid).values())
    address = client.scheduler.address
    spread = nd.simulate(network, batches(), "reference", record="spikes", scheduler=address)
    assert_same_run(spread, nd.simulate(network, inputs, "reference", record="spikes"))
    client.wait_for_workers(2, timeout=60)
    assert before.isdisjoint(client.run(os.getpid).values())


def test_a_scheduler_without_workers_or_that_has_gone_is_reported(monkeypatch):
    monkeypatch.setattr(cluster, "WORKER_SECONDS", 0.2)
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 1)
    with local_cluster(0) as empty:
        address = empty.scheduler_address
        with pytest.raises(nd.NeuroDeployError, match="no worker"):
            list(map_batches(max, 0, range(3), address))
    with pytest.raises(nd.NeuroDeployError, match="No Dask scheduler answers"):
        list(map_batches(max, 0, range(3), address))


def test_losing_the_scheduler_midway_is_reported(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 2)
    with local_cluster(0) as empty:

        def batches():
            empty.close()
            yield 1

        with pytest.raises(nd.NeuroDeployError, match="dropped the job"):
            list(map_batches(max, 0, batches(), empty.scheduler_address))


@pytest.mark.parametrize("scheduler", [8786, ""])
def test_a_scheduler_that_is_no_address_is_refused(scheduler):
    with pytest.raises(nd.NeuroDeployError, match="must be an address"):
        list(map_batches(max, 0, range(3), scheduler))


def test_only_a_cluster_needs_dask(monkeypatch, client):
    address = client.scheduler.address
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert list(map_batches(max, 1, range(3), None)) == [1, 1, 2]
    with pytest.raises(nd.NeuroDeployError, match=r"neurodeploy\[cluster\]"):
        list(map_batches(max, 1, range(3), address))
