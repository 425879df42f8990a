"""Small models that keep a state, in the ways that people write them."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

FRAMES, FEATURES, HIDDEN = 7, 5, 6


class Net(nn.Module):
    def __init__(self, run, **layers):
        super().__init__()
        self.run = run
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, x):
        return self.run(self, x)


class WithState(Net):
    def forward(self, x, state):
        return self.run(self, x, state)


class WithTwoStates(Net):
    def forward(self, x, h, c):
        return self.run(self, x, h, c)


def clips(count, frames=FRAMES, seed=0):
    return np.random.default_rng(seed).normal(size=(count, frames, FEATURES)).astype("f4")


def layer(kind, **options):
    return kind(FEATURES, HIDDEN, batch_first=True, **options)


def _head(inputs=HIDDEN):
    return nn.Linear(inputs, 3)


def _loop(m, x):
    state, outputs = None, []
    for frame in x.unbind(1):
        state = m.cell(m.first(frame).relu(), state)
        outputs.append(m.fc(state[0]))
    return torch.stack(outputs, 1)


def _causal(m, x):
    y = m.a(F.pad(x, (2, 0))).relu()
    return m.fc(m.b(y)[..., :-4].sigmoid() + y)


def _after_conv(m, x):
    y = m.conv(F.pad(x.transpose(1, 2), (1, 0))).tanh().transpose(1, 2)
    return m.fc(m.rnn(y)[0]).log_softmax(-1)


WHOLE = {
    "lstm": lambda: Net(
        lambda m, x: m.fc(m.rnn(x)[0]), rnn=layer(nn.LSTM, num_layers=2), fc=_head()
    ),
    "gru, last step": lambda: Net(
        lambda m, x: m.fc(m.rnn(x)[0][:, -1]), rnn=layer(nn.GRU), fc=_head()
    ),
    "rnn, last state": lambda: Net(
        lambda m, x: m.fc(m.rnn(x.transpose(0, 1))[1][-1]),
        rnn=nn.RNN(FEATURES, HIDDEN, 2, nonlinearity="relu", bias=False),
        fc=_head(),
    ),
    "mean over time": lambda: Net(
        lambda m, x: m.fc(m.rnn(x)[0].mean(1)), rnn=layer(nn.RNN), fc=_head()
    ),
    "learnt first state": lambda: Net(
        lambda m, x: m.rnn(x, m.start.expand(1, len(x), -1))[0],
        rnn=layer(nn.GRU),
        start=nn.Parameter(torch.randn(HIDDEN) / 2),
    ),
    "after a convolution": lambda: Net(
        _after_conv, conv=nn.Conv1d(FEATURES, FEATURES, 2), rnn=layer(nn.GRU), fc=_head()
    ),
    "projection": lambda: Net(lambda m, x: m.rnn(x)[0], rnn=layer(nn.LSTM, proj_size=4)),
    "cell in a loop": lambda: Net(
        _loop, first=nn.Linear(FEATURES, 4), cell=nn.LSTMCell(4, HIDDEN), fc=_head()
    ),
}
"""They take (samples, frames, features)."""


def causal():
    """It takes (samples, features, frames)."""
    a, b = nn.Conv1d(FEATURES, 4, 3), nn.Conv1d(4, 4, 3, dilation=2, padding=4)
    return Net(_causal, a=a, b=b, fc=nn.Conv1d(4, 3, 1))


def bidirectional():
    rnn = layer(nn.GRU, bidirectional=True)
    return Net(lambda m, x: m.fc(m.rnn(x)[0].mean(1)), rnn=rnn, fc=_head(2 * HIDDEN))


def _swapped(m, x, h, c):
    h, c = m.cell(x, (h, c))
    return m.fc(h), c, h


def _one_step(m, x, state):
    y, state = m.rnn(x[:, None], state)
    return m.fc(y[:, 0]), state


def _by_hand(m, x, state):
    state = torch.tanh(m.cell(torch.cat([x, state], 1)))
    return m.fc(state), state


def _buffered(m, x, state):
    window = torch.cat([state, x[..., None]], 2)
    return m.fc(m.conv(window).relu()[..., 0]), window[..., 1:]


def _zeros(*shape):
    return torch.zeros(shape)


STEPPED = {
    "swapped states": lambda: (
        WithTwoStates(_swapped, cell=nn.LSTMCell(FEATURES, HIDDEN), fc=_head()),
        (_zeros(1, HIDDEN), _zeros(1, HIDDEN)),
    ),
    "two layers": lambda: (
        WithState(_one_step, rnn=layer(nn.LSTM, num_layers=2), fc=_head()),
        ((_zeros(2, 1, HIDDEN), _zeros(2, 1, HIDDEN)),),
    ),
    "by hand": lambda: (
        WithState(_by_hand, cell=nn.Linear(FEATURES + HIDDEN, HIDDEN), fc=_head()),
        (_zeros(1, HIDDEN),),
    ),
    "buffer": lambda: (
        WithState(_buffered, conv=nn.Conv1d(FEATURES, HIDDEN, 4), fc=_head()),
        (_zeros(1, FEATURES, 3),),
    ),
}
"""Each takes a frame and its first state, which comes with it."""


@torch.no_grad()
def stepped(model, state, data):
    """The answers to each frame of each clip."""
    answers = []
    for clip in torch.from_numpy(data):
        now = state
        for frame in clip:
            answer, *now = model(frame[None], *now)
            now = now[::-1]
            answers.append(answer[0])
    return torch.stack(answers).unflatten(0, data.shape[:2]).numpy()


@torch.no_grad()
def answers(model, data):
    """The first output of a model that takes whole sequences."""
    returned = model(torch.from_numpy(data))
    return (returned[0] if isinstance(returned, tuple) else returned).numpy()
