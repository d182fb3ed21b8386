"""The probes of `probity check --live`: one minimal call to each target and store, with a diagnosis of its failure."""

import asyncio
from contextlib import closing, suppress

import anyio.to_thread
from msgspec import Struct, structs

from ...adapters.diagnosis import Fault
from ...decision.errors import DecisionError
from ..config.schema import Config
from ..datasets.requests import PROBE_REQUEST, read_request
from ..jobs.session import JobSession
from ..routing.table import Alias, Route
from ..stores.connection import StoreUnavailableError

_TIMEOUT_SECONDS = 15
_DIAGNOSES: dict[str, str] = {
    Fault.NO_KEY: "no key: check api_key_file, or run api_key_command manually",
    Fault.BAD_KEY: "bad key: check api_key, and that the account may use this API",
    Fault.NO_CREDIT: "no credit: add credit to the account",
    Fault.ACCOUNT: "account: check its billing, and that the provider serves your region",
    Fault.UNKNOWN_MODEL: "unknown model: check the target's model",
    Fault.WRONG_URL: "wrong URL: check url",
    Fault.UNREACHABLE: "wrong URL, or the host is down: check url, proxy and ca_file",
    Fault.INVALID: "wrong URL or provider, or the host's reply is invalid",
    Fault.FIREWALL: "blocked by a firewall: check the network and proxy",
}


class TargetProbeResult(Struct):
    """The field names are `--json` keys. `ok` and `ms` are None for a target that was not called."""

    target: str
    ok: bool | None
    ms: int | None
    diagnosis: str


class StoreProbeResult(Struct):
    """The field names are `--json` keys."""

    store: str
    ok: bool
    diagnosis: str


async def probe_targets(session: JobSession) -> list[TargetProbeResult]:
    """Probe each distinct target concurrently, once with each of its keys."""
    aliases = session.pipeline.table.aliases.values()
    targets = {route.label: (alias, route) for alias in aliases for route in alias.routes}
    return await asyncio.gather(
        *(
            _probe_route(session, alias, single_key_route, label)
            for alias, route in targets.values()
            for single_key_route, label in _expand_key_pool(route)
        )
    )


async def _probe_route(session: JobSession, alias: Alias, route: Route, label: str) -> TargetProbeResult:
    if route.is_callers_model:
        return TargetProbeResult(label, None, None, "not called: its callers name the model")
    probe_alias = alias.with_single_route(route, max_attempts=1, timeout=_TIMEOUT_SECONDS, usage_policy="compatible")
    decision = await session.decide_once(probe_alias, read_request(PROBE_REQUEST, None))
    outcome, (attempt,) = decision.outcome, decision.trail
    if isinstance(outcome, DecisionError):
        message = outcome.message.replace(route.label, "it").removesuffix(".")
        diagnosis = "; ".join(filter(None, (_DIAGNOSES.get(attempt.outcome), message)))
    else:
        diagnosis = f"answered as {outcome.model}"
    return TargetProbeResult(label, not decision.error_code, round(1000 * attempt.seconds), diagnosis)


def _expand_key_pool(route: Route) -> list[tuple[Route, str]]:
    """Return a route and a label for each key of `route`, because failover within a pool would mask a bad key."""
    key_pool = route.key_pool
    if not key_pool or len(key_pool.keys) == 1:
        return [(route, route.label)]
    return [
        (structs.replace(route, key_pool=key_pool.with_single_key(key)), f"{route.label}, key {key.number}")
        for key in key_pool.keys
    ]


async def probe_stores(session: JobSession) -> list[StoreProbeResult]:
    services, config = session.pipeline.services, session.pipeline.config
    for store in filter(None, (services.redis, services.sqlite)):
        with suppress(StoreUnavailableError):
            await store.check()
    errors_by_store = services.get_store_errors()
    if config.journal:
        errors_by_store["journal"] = await anyio.to_thread.run_sync(_find_journal_error, config)
    return [StoreProbeResult(name, not error, error or "") for name, error in errors_by_store.items()]


def _find_journal_error(config: Config) -> str | None:
    from ..journal.database import JournalDatabase  # SQLAlchemy is imported only if the journal is enabled

    try:
        with closing(JournalDatabase(config)) as database:
            database.check()
    except StoreUnavailableError as error:
        return str(error)
    return None
