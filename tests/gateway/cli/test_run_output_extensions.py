import pytest

from tests.support.sheets import build_request_line, parse_jsonl


@pytest.fixture(autouse=True)
def _write_requests(tmp_path):
    lines = [build_request_line(content=str(number)) + "\n" for number in range(3)]
    (tmp_path / "in.jsonl").write_text("".join(lines))


@pytest.mark.parametrize(
    "arguments",
    [
        *(("run", "in.jsonl", "-o", name) for name in ("out.xlsx", "out.json", "out.csv.gz")),
        ("journal", "export", "-o", "out.xlsx"),
    ],
)
def test_unsupported_extension_is_an_error_before_any_call(cli, simulator, tmp_path, arguments):
    result = cli(*arguments)
    assert result.returncode == 2
    assert ".csv" in result.stderr
    assert ".jsonl" in result.stderr
    assert simulator.call_counts.total() == 0
    assert not (tmp_path / arguments[-1]).exists()


@pytest.mark.parametrize("name", ["OUT.JSONL", "out.ndjson", "out"])
def test_other_jsonl_extensions_are_accepted(cli, tmp_path, name):
    cli("run", "in.jsonl", "-o", name)
    assert [row["line"] for row in parse_jsonl((tmp_path / name).read_text())] == [1, 2, 3]


def test_interrupted_run_with_an_unsupported_extension_resumes(cli, simulator, tmp_path):
    cli("run", "in.jsonl", "-o", "out.jsonl")
    (output := tmp_path / "out.txt").write_text((tmp_path / "out.jsonl").read_text().splitlines(keepends=True)[0])
    (tmp_path / ".out.jsonl.resume").rename(tmp_path / ".out.txt.resume")
    simulator.call_counts.clear()
    assert cli("run", "in.jsonl", "-o", output).returncode == 0
    assert len(output.read_text().splitlines()) == 3
    assert simulator.call_counts.total() == 2
