"""Reads which targets served a request from the response headers."""

from tests.support import wire_formats


def parse_trail(response):
    """Return each entry of `x-probity-trail` as its upstream, its outcome, and its rule or reason if it has one."""
    entries = []
    for entry in filter(None, response.headers.get("x-probity-trail", "").split(", ")):
        upstream, *fields = entry.split(";")
        values = [field.partition("=")[2] for field in fields if field.startswith(("outcome=", "rule=", "reason="))]
        entries.append(" ".join([upstream, *values]))
    return entries


async def get_answering_upstream(gateway, key=None, question_count=1, **fields):
    """Send one request, and return the name of the upstream that answered, or None if it failed."""
    body = wire_formats.build_request_body("typesafe", wire_formats.build_yes_no_questions(question_count), **fields)
    return (await gateway.post("typesafe", body, key)).headers.get("x-probity-upstream")
