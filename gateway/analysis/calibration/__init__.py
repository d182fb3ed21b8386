"""Fits calibration maps to paired answers, and reports on them."""
