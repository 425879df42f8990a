"""All that an exported program takes from this package, under one name."""
# ruff: noqa: F403

from .collective_neurons import *
from .encoding import *
from .errors import *
from .files import *
from .formats import *
from .frame_neurons import *
from .frame_player import *
from .geometry import *
from .imported_neurons import *
from .layers import *
from .network import *
from .neurons import *
from .sequences import *
from .simulation import *
from .stock_neurons import *
from .storage import *
from .synapses import *
from .window import *
