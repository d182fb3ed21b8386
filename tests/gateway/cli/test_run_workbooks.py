"""`probity run` and `compare` on an xlsx input with number formats or hidden rows."""

import json

import openpyxl
import pytest

from tests.support import sheets
from tests.support.sheets import TABLE_OPTIONS

RUN_ARGUMENTS = ("run", "in.xlsx", *TABLE_OPTIONS, "--model", "m")


def write_workbook(directory, cells, hidden_rows=()):
    (directory / "questions.yaml").write_text(sheets.QUESTIONS)
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes"])
    sheet = workbook.create_sheet("Tickets")
    sheet.append(["id", "body"])
    for row_number, (value, format_code) in enumerate(cells, 2):
        sheet.append([row_number, value])
        sheet.cell(row_number, 2).number_format = format_code
    for row_number in hidden_rows:
        sheet.row_dimensions[row_number].hidden = True
    workbook.save(directory / "in.xlsx")


def get_sent_states(simulator):
    return sorted(json.loads(call.body)["state"] for call in simulator.received_requests)


def test_cells_are_sent_and_written_as_displayed(cli, simulator, tmp_path):
    write_workbook(tmp_path, [(-5, openpyxl.styles.numbers.BUILTIN_FORMATS[44]), (0.15, "0%")])
    rows = sheets.parse_jsonl(cli(*RUN_ARGUMENTS, "--json").stdout)
    assert get_sent_states(simulator) == ["$(5.00)", "15%"]
    assert [row["columns"]["body"] for row in rows] == ["$(5.00)", "15%"]


@pytest.mark.parametrize("command", [RUN_ARGUMENTS, ("compare", "in.xlsx", "m", "other", *TABLE_OPTIONS)])
def test_hidden_data_rows_are_counted_in_the_summary(cli, tmp_path, command):
    write_workbook(tmp_path, [("text", "General")] * 4, hidden_rows=(1, 3, 5, 40))
    assert "Hidden rows in the sheet: 2." in cli(*command).stderr


def test_run_with_number_formats_resumes(cli, simulator, tmp_path):
    write_workbook(tmp_path, [(0.15, "0%")])
    assert [cli(*RUN_ARGUMENTS, "-o", "out.csv").returncode for _ in range(2)] == [0, 0]
    assert get_sent_states(simulator) == ["15%"]


def test_run_of_release_0_2_0_resumes_without_number_formats(cli, simulator, tmp_path):
    write_workbook(tmp_path, [(0.15, "0%"), (0.25, "0%"), (7, "000")])
    cli(*RUN_ARGUMENTS, "-o", "out.csv")
    output, resume_file = tmp_path / "out.csv", tmp_path / ".out.csv.resume"
    output.write_bytes(b"".join(output.read_bytes().replace(b"15%", b"0.15").splitlines(keepends=True)[:2]))
    resume_file.write_text(resume_file.read_text().replace(',"number_formats":true', ""))
    simulator.received_requests.clear()
    assert cli(*RUN_ARGUMENTS, "-o", "out.csv").returncode == 0
    assert get_sent_states(simulator) == ["0.25", "007"]


def test_baseline_of_release_0_2_0_still_matches_its_rows(cli, tmp_path):
    write_workbook(tmp_path, [(0.15, "0%")])
    (tmp_path / "baseline.jsonl").write_text(cli(*RUN_ARGUMENTS, "--json").stdout.replace('"15%"', '"0.15"'))
    assert cli("compare", "in.xlsx", "baseline.jsonl", "m", *TABLE_OPTIONS).returncode == 0
