"""Writes each decision to the ledger, and to the journal if there is one."""

from functools import partial
from typing import TYPE_CHECKING

from msgspec import structs

from ...decision.request import Request
from ...decision.verifier import Verified
from ...dialects.registry import DIALECTS
from ..config.schema import JournalPolicy
from ..core.interface import Context, Decide, Decision
from ..journal.entry import build_stored_outcome
from ..journal.request_record import build_request_record
from ..routing.table import Alias
from ..runtime.worker_thread import run_in_worker_thread_if
from ..stores.ledger import Ledger

if TYPE_CHECKING:
    from ..journal.writer import JournalWriter


def wrap_with_ledger(decide: Decide, alias: str, ledger: Ledger) -> Decide:
    async def decide_and_charge(context: Context, request: Request) -> Decision:
        decision = await decide(context, request)
        ledger.record(context.caller, alias, decision)
        return decision

    return decide_and_charge


def wrap_with_journal(decide: Decide, alias: Alias, journal: "JournalWriter", policy: JournalPolicy) -> Decide:
    build_record = partial(build_request_record, store_content=policy.content, store_wording=policy.questions)
    requested_model = None if alias.requested_model == alias.name else alias.requested_model

    async def decide_and_record(context: Context, request: Request) -> Decision:
        # Build the record first: an await after a billed call could be cancelled, and the entry would be lost.
        request_record = await run_in_worker_thread_if(
            context.requires_worker_thread, build_record, context, alias.name, request
        )
        decision = await decide(structs.replace(context, request_record=request_record), request)
        result, dialect = decision.outcome, DIALECTS[request.dialect]
        refusal = dialect.get_refusal_error(request, result) if isinstance(result, Verified) else None
        journal.add(
            request_record,
            decision.cost,
            build_stored_outcome(decision, requested_model=requested_model, refusal=refusal),
        )
        return decision

    return decide_and_record


def wrap_with_shadow_journal(decide: Decide, alias: str, journal: "JournalWriter") -> Decide:
    async def decide_and_record(context: Context, request: Request) -> Decision:
        decision = await decide(context, request)
        if context.request_record:
            journal.add(context.request_record, decision.cost, build_stored_outcome(decision, shadow=alias))
        return decision

    return decide_and_record
