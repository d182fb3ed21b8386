"""The statistics, verdict and reports of `probity compare`."""
