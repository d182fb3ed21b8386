"""The two marks by which a gateway recognizes a response of Probity's own simulator."""

NO_ANSWER_HEADER = "x-simulator-no-answer"
"""Why the simulator has no scripted or recorded answer, percent-encoded. It holds names, and never content."""

REPLAYED_MODEL_SUFFIX = "-replayed"
"""Ends the model version of replayed answers. They were recorded after calibration, so no map applies."""
