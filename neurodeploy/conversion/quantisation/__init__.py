"""From a calibration and parameters to the chip's integers."""
