"""The calibration page: the readiness of each calibrated alias that the caller may use."""

from contextlib import suppress

from msgspec import Struct, structs

from ...decision.errors import DecisionError
from ...decision.groups import MIN_FIT_ROW_COUNT
from ..core.caller import Caller
from ..journal.model_versions import read_latest_models
from ..pipeline.pipeline import Pipeline
from ..routing.readiness import AliasReadiness, assess_readiness
from ..routing.table import Alias
from .journal_reader import read_journal

_MAX_GROUP_COUNT = 30


class CalibrationPage(Struct, kw_only=True):
    aliases: list[AliasReadiness]
    has_groups: bool
    """False unless the caller is an admin, because an alias's groups contain the question names of every key."""
    min_pair_count: int = MIN_FIT_ROW_COUNT


async def build_calibration_page(pipeline: Pipeline, caller: Caller) -> CalibrationPage:
    aliases = [alias for alias in pipeline.table.aliases.values() if _list_visible_targets(alias, caller)]
    latest_models: dict[str, str] = {}
    if (journal := pipeline.services.journal) and any(alias.config.calibration_file for alias in aliases):
        with suppress(DecisionError):  # the file's maps can be shown without the journal
            latest_models = await read_journal(journal, read_latest_models)
    visible_aliases = [
        _restrict_alias(readiness, pipeline.table.aliases[readiness.alias], caller)
        for readiness in assess_readiness(aliases, latest_models)
    ]
    return CalibrationPage(aliases=visible_aliases, has_groups=caller.is_admin)


def _list_visible_targets(alias: Alias, caller: Caller) -> list[str]:
    if caller.is_admin:
        return [route.label for route in alias.routes]
    return [route.label for route in caller.select_routes(alias.routes)] if caller.can_use_model(alias.name) else []


def _restrict_alias(readiness: AliasReadiness, alias: Alias, caller: Caller) -> AliasReadiness:
    labels, max_group_count = _list_visible_targets(alias, caller), _MAX_GROUP_COUNT if caller.is_admin else 0
    targets = [
        structs.replace(target, groups=target.groups[:max_group_count])
        for target in readiness.targets
        if target.target in labels
    ]
    return structs.replace(readiness, targets=targets)
