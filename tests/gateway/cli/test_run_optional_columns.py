"""The columns of `--probabilities`, and of scores with numbered levels."""

import json

import pytest

from tests.support import sheets

ARGUMENTS = ("run", "tickets.csv", *sheets.TABLE_OPTIONS, "--model", "m")


@pytest.fixture(autouse=True)
def _write_input(tmp_path):
    sheets.write_tickets(tmp_path, 3)
    (tmp_path / "questions.yaml").write_text(sheets.QUESTIONS.replace("Can wait, Today, Now", "1 low, 2 mid, 3 high"))


def test_probabilities_equal_those_of_the_reply(cli):
    row = sheets.read_csv(cli(*ARGUMENTS, "--probabilities").stdout)[0]
    expected = sheets.parse_jsonl(cli(*ARGUMENTS, "--json").stdout)[0]["response"]["answers"]["team"]["probabilities"]
    assert {option: float(row[f"team.probability.{option}"]) for option in ("billing", "tech", "sales")} == expected


def test_numbered_levels_add_a_scaled_score(cli):
    row = sheets.read_csv(cli(*ARGUMENTS).stdout)[0]
    assert float(row["urgency.scaled_score"]) == pytest.approx(float(row["urgency.score"]) + 1)


def test_output_with_a_scaled_score_resumes(cli, simulator):
    for _ in range(2):
        assert cli(*ARGUMENTS, "-o", "out.csv").returncode == 0
    assert simulator.call_counts.total() == 3


def test_output_of_release_0_2_0_resumes_without_a_scaled_score(cli, simulator, tmp_path):
    output, resume_file = tmp_path / "out.csv", tmp_path / ".out.csv.resume"
    cli(*ARGUMENTS, "-o", output)
    rows, header = sheets.read_csv(output.read_text()), json.loads(resume_file.read_text())
    for row in rows:
        del row["urgency.scaled_score"]
    del header["scaled_scores"]
    resume_file.write_text(json.dumps(header, separators=(",", ":")) + "\n")
    sheets.write_csv(output, [["\ufeffid", *list(rows[0])[1:]], rows[0].values()])
    assert cli(*ARGUMENTS, "-o", output).returncode == 0
    assert sheets.read_csv(output.read_text()) == rows
    assert simulator.call_counts.total() == 5
