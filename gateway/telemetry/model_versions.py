"""Tracks the model versions in responses, since a provider can point a name such as jev-latest at a new model."""

import logging

from ..core.interface import Attempt
from .summary import quote_log_value

_MAX_VERSIONS, _MAX_MODELS = 32, 1024


class ModelVersionTracker:
    def __init__(self) -> None:
        self._labels_by_target: dict[str, set[str]] = {}
        self._versions_by_model: dict[tuple[str, str], list[str]] = {}

    def record_version(self, attempt: Attempt) -> str:
        """Return the metric label for the attempt's model version, and log a warning if the version is new.

        The upstream controls the text, so versions beyond `_MAX_VERSIONS` for a target get the label "other".
        """
        version, model_key = attempt.model_version or "", (attempt.target, attempt.model)
        known_versions = self._versions_by_model.get(model_key)
        if known_versions is None and len(self._versions_by_model) < _MAX_MODELS:
            self._versions_by_model[model_key] = [version]
        elif known_versions and version not in known_versions and len(known_versions) < _MAX_VERSIONS:
            message = "The model behind %s has changed from %s to %s"
            logging.getLogger("probity").warning(
                message, attempt.target, quote_log_value(known_versions[-1]), quote_log_value(version)
            )
            known_versions.append(version)
        labels = self._labels_by_target.setdefault(attempt.target, set())
        if version not in labels:
            if len(labels) >= _MAX_VERSIONS:
                return "other"
            labels.add(version)
        return version
