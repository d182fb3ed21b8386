"""Runs a gateway that samples for calibration, with pair counts that the test sets in place of the journal's."""

import asyncio
from contextlib import asynccontextmanager
from unittest import mock

from probity.decision.groups import GroupKey
from probity.gateway.routing.calibration_state import (
    CalibrationProgress,
    GroupProgress,
    TargetProgress,
    VersionProgress,
)
from probity.gateway.routing.pair_demand import PairDemand
from probity.gateway.server.calibration.launcher import CalibratorLauncher
from tests.support import wire_formats
from tests.support.harness import build_alias, start_gateway_in_process

_TYPE_KEYS = [GroupKey("type", "yes/no"), GroupKey("type", "choice"), GroupKey("type", "score", 3)]


def build_sampled_models(*targets, sample=0, max_calls_per_day=5000, **settings):
    calibration = {"sample": sample, "max_calls_per_day": max_calls_per_day}
    return {"m": build_alias(*targets or ("typesafe", "openai"), calibration=calibration, **settings)}


def get_model_version(provider):
    body = wire_formats.build_response_body(provider, wire_formats.build_request_body(provider))
    return body.get("model", wire_formats.MODELS[provider])


def set_pair_count(gateway, pair_count):
    """Give every type of question `pair_count` pairs at each target."""
    for name, alias in gateway.app.pipeline.table.aliases.items():
        if not alias.calibration_index:
            continue
        reference, groups = alias.reference_route, [GroupProgress(key, None, pair_count) for key in _TYPE_KEYS]
        targets = [
            TargetProgress(
                target=label,
                versions=[
                    VersionProgress(
                        reference_model=get_model_version(reference.target.upstream),
                        model=get_model_version(label.partition("/")[0]),
                        groups=groups,
                    )
                ],
            )
            for label in alias.config.list_calibrated_labels(name)
        ]
        alias.calibration_index.pair_demand = PairDemand(CalibrationProgress(targets=targets), reference.label)


@asynccontextmanager
async def start_sampling_gateway(state_directory, models, pair_count=0, **settings):
    settings = {"journal": {}, "state_dir": str(state_directory)} | settings
    with mock.patch.object(CalibratorLauncher, "configure"):
        async with start_gateway_in_process(models, **settings) as gateway:
            set_pair_count(gateway, pair_count)
            yield gateway


async def post_requests(gateway, count, body=None, *, key=None, interval=0.0):
    """Send `count` requests in turn, `interval` seconds apart, and wait for their samples."""
    for _ in range(count):
        response = await gateway.post("typesafe", body, key)
        assert response.status_code == 200, response.text
        await asyncio.sleep(interval)
    await wait_for_samples(gateway)


async def wait_for_samples(gateway):
    while any(gateway.app.pipeline.services.shadow_tasks._tasks_by_pool.values()):
        await asyncio.sleep(0.05)
