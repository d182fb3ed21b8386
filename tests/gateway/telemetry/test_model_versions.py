"""Logging and labelling the model versions in responses."""

from tests.support.harness import build_alias, start_gateway_in_process
from tests.support.virtual_clock import use_virtual_clock


@use_virtual_clock
async def test_a_new_model_version_is_logged_once_and_its_labels_are_bounded(tmp_path):
    with (tmp_path / "log").open("wb") as sink:
        async with start_gateway_in_process({"m": build_alias("typesafe", "openai")}, sink.fileno()) as gateway:
            for version in ("jev-1", "jev-1", 'jev 2\nlevel="x"', "jev-1", 'jev 2\nlevel="x"', *map(str, range(100))):
                gateway["typesafe"].mutate_reply(lambda reply, version=version: reply.update(model=version))
                await gateway.post("typesafe")
            gateway["typesafe"].fail(500)
            await gateway.post("typesafe")
            assert gateway.get_metric("answers_total", version="jev-1") == 3
            assert gateway.get_metric("answers_total", version="other") == 70
            assert gateway.get_metric("answers_total", rank="fallback", version="gpt-6-luna-1") == 1
    lines = (tmp_path / "log").read_text().splitlines()
    assert sum("from jev-1 to" in line for line in lines) == 1
    assert sum("has changed" in line for line in lines) == 31
    assert sum("model=jev-1 " in line for line in lines) == 3
    assert sum(r'model="jev 2\nlevel=\"x\""' in line for line in lines) == 2
