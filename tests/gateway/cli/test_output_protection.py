import json

from tests.support.wire_formats import build_request_body


def test_commands_overwrite_only_their_own_output(cli, simulator, tmp_path):
    (tmp_path / "in.jsonl").write_text(json.dumps(build_request_body("typesafe")))
    (tmp_path / "notes.html").write_text("<!doctype html><title>Mine</title>")
    (tmp_path / "short.jsonl").write_text('{"line": "with no line break"}')
    (tmp_path / "link.html").symlink_to("probity.yaml")
    original_contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for path in original_contents:
        for command in (("compare", "in.jsonl", "m", "other", "--html"), ("run", "in.jsonl", "-o")):
            is_unsupported_format = command[0] == "run" and path.suffix != ".jsonl"
            expected_message = "is not supported" if is_unsupported_format else "Choose another"
            assert expected_message in cli(*command, path.name).stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()} == original_contents
    assert not simulator.call_counts
    for _ in range(2):
        assert cli("compare", "in.jsonl", "m", "other", "--html", "report.html").returncode == 0
