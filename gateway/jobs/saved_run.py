"""Reads the JSONL output of an earlier `probity run`, which `compare` accepts instead of an alias."""

from pathlib import Path

from ...adapters.presets import PRESETS
from ...decision.errors import VerificationError
from ...decision.jsontext import BOM, parse_json
from ...decision.request import Request
from ...decision.rounding import Tolerance
from ...decision.usage import Usage
from ...decision.verifier import UnverifiedReply, verify_reply
from ..analysis.alias_result import AliasResult
from ..datasets.dataset import Dataset, DatasetRow, InputError


class SavedRun:
    def __init__(self, path: Path, dataset: Dataset) -> None:
        """Raises InputError if `path` is not JSONL with a `line` field in each record."""
        self._path, self._dataset = path, dataset
        try:
            with path.open("rb") as file:
                self._lines_by_number = {
                    parse_json(line.removeprefix(BOM))["line"]: line for line in file if line.strip()
                }
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{path} is neither an alias nor a JSONL output of `probity run`.") from None

    def read_result(self, row: DatasetRow, request: Request) -> AliasResult:
        """Return the verified result for `row`. Raises InputError if it is missing, invalid or for another input."""
        if request.dialect not in PRESETS:
            raise InputError(f"Replies in the {request.dialect} dialect cannot be read back. Save the run in another.")
        try:
            record = parse_json(self._lines_by_number[row.line_number].removeprefix(BOM))
            if not self._dataset.matches_output_fields(row, record):
                raise KeyError(row.line_number)
            if "error" in record:
                return AliasResult(error=str(record["error"]["code"]))
            reply = record["response"]
            answers = PRESETS[request.dialect].adapter.read_answers(reply, request.questions)
            unverified = UnverifiedReply(reply.get("model", self._path.name), answers, Usage(provider="", basis=""))
            result = verify_reply(request.questions, unverified, Tolerance())
        except (KeyError, TypeError, AttributeError, VerificationError):
            raise InputError(
                f"{self._path} has no answers for line {row.line_number} of {self._dataset.name}."
                " It must be a complete run of the same rows and questions."
            ) from None
        return AliasResult(answers=result.answers, models=result.models)
