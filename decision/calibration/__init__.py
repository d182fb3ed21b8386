"""Calibration maps: their stored format, and applying one to an answer."""
