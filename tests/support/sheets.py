"""Input files for `run`, `compare` and `calibrate`: a table of synthetic tickets, its questions, and JSONL lines."""

import csv
import io
import json
import random

from tests.support.wire_formats import build_request_body

QUESTIONS = """
fraud: {type: noul, instructions: "Is it fraud?"}
team:
  type: choice
  instructions: Which team?
  criteria:
    billing: Invoices
    tech:
    sales: Plans
urgency: {type: score, instructions: "How urgent?", criteria: [Can wait, Today, Now]}
"""
TABLE_OPTIONS = ("--questions", "questions.yaml", "--text", "body")
LABEL_OPTIONS = ("--label", "fraud=is_fraud", "--label", "team")


def build_request_line(dialect="typesafe", **fields):
    return json.dumps(build_request_body(dialect, **fields))


def parse_jsonl(text):
    return [json.loads(line) for line in text.splitlines()]


def write_csv(path, rows, **dialect):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows(rows)


def read_csv(text):
    return list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"), newline="")))


def generate_tickets(count, seed=0):
    """Return a header and `count` rows. Each body contains its labels, which the simulator's `skill` models read."""
    rng, rows = random.Random(seed), [["id", "body", "is_fraud", "team"]]
    for number in range(count):
        fraud, team = rng.choice(["yes", "no"]), rng.choice(["billing", "tech", "sales"])
        rows.append([f"{number:05}", f"Ticket {seed}-{number}: fraud={fraud} team={team}", fraud, team])
    return rows


def write_tickets(directory, count, seed=0):
    (directory / "questions.yaml").write_text(QUESTIONS)
    write_csv(directory / "tickets.csv", generate_tickets(count, seed))
