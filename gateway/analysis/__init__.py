"""Statistics on collected answers: comparison, accuracy, calibration and drift. No module here calls a provider."""
