"""The simulators. All give the spikes that the neurons' NumPy rules do."""
