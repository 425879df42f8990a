"""Sends and receives on Lava's ports as they do, with None for a message that is all zeros.

Most layers of a deep network are silent in most steps. The ports would copy those zeros five times
over, which takes far longer than the spikes do. Every message still passes through its channel.
"""

from typing import Any

import numpy as np
from lava.magma.compiler.channels.pypychannel import CspRecvPort, CspSendPort


def _is_silent(values: np.ndarray) -> bool:
    return not values.view(np.uint8).max()  # Several times quicker than `any`.


def receive(port: Any, wanted: bool = True) -> np.ndarray | None:
    """The sum of what the port's senders sent, unless that is nothing or is not `wanted`."""
    if not all(type(each) is CspRecvPort for each in port.csp_ports):  # A chip has its own.
        return port.recv()
    total = None
    for channel in port.csp_ports:
        channel._queue.get()
        slot = channel._array[channel._idx]
        if wanted and not _is_silent(slot):
            part = slot.astype(np.result_type(slot.dtype, port._d_type))
            part = port._transformer.transform(part, channel)
            total = part if total is None else total + part
        channel._idx = (channel._idx + 1) % channel.size
        channel._ack.release()
    return total


def send(port: Any, values: np.ndarray | None) -> None:
    for channel in port.csp_ports:
        cleared = vars(channel).setdefault("cleared_slots", set())
        if type(channel) is not CspSendPort:
            channel.send(or_zeros(port, values))
        elif values is not None:
            cleared.discard(channel._idx)
            channel.send(values)
        elif channel._idx not in cleared:
            cleared.add(channel._idx)
            channel.send(or_zeros(port, None))
        else:
            channel._semaphore.acquire()
            channel._idx = (channel._idx + 1) % channel.size
            channel._req.release()


def or_zeros(port: Any, values: np.ndarray | None) -> np.ndarray:
    return np.zeros(port.shape, np.int32) if values is None else values
