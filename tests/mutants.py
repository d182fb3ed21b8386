"""`make mutants`: mutation testing of reply verification. Each mutant must make a test fail.

A mutant either removes one `raise VerificationError`, or applies one of `REPLACEMENTS`. Mutants run in copies of the
repository, one copy for each CPU. `python -m tests.mutants --list` prints them without running any test.
"""

import ast
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib.util import cache_from_source
from pathlib import Path
from queue import SimpleQueue
from typing import NamedTuple

from tests.support.processes import REPOSITORY_ROOT, build_clean_environment

SOURCE_DIRECTORIES = ("decision", "dialects", "adapters", "gateway")
# Unit tests, then in-process gateway tests. Each is a separate pytest run, since most mutants fail in the first.
TEST_GROUPS = (
    ("tests/decision/test_value_rules.py", "tests/decision/test_verifier.py"),
    (
        "tests/adapters/test_corrupt_replies.py",
        "tests/adapters/test_reported_cost.py",
        "tests/adapters/test_preset_capabilities.py",
        "tests/dialects/test_translation.py",
        "tests/dialects/test_usage_reporting.py",
    ),
)
REPLACEMENTS = {
    "decision/rounding.py": [
        ("EPSILON = 1e-4", "EPSILON = 1e-3"),
        ("EPSILON = 1e-4", "EPSILON = 1e-5"),
        ("_GRID_NOISE = 1e-7", "_GRID_NOISE = 1e-2"),
        ("_GRID_NOISE = 1e-7", "_GRID_NOISE = 1e-12"),
        ("step / 2, cap)", "step / 2, 1)"),
        ("* step / 2, cap", "* step, cap"),
        ("[0] else inf", "[0] else 0.02"),
        ("if self.rounding or step", "if step"),
        ("1e-2, 1e-3, 1e-4,", "1e-2, 1e-3,"),
        ("_MAX_FLOAT_ERROR = EPSILON + FLOAT_NOISE", "_MAX_FLOAT_ERROR = EPSILON"),
        ("<= max(self.find_step([first])", "<= 2 * max(self.find_step([first])"),
        ("probability_difference <= step +", "probability_difference <= 2 * step +"),
        ("step > 0 and probability_difference", "False and probability_difference"),
        ("1.5 * step if", "step / 2 if"),
        ("else step / 2 for", "else step for"),
        ("margin = score_step / 2", "margin = score_step * 1.5"),
        ("margin = score_step / 2", "margin = 0"),
        ("margin = score_step / 2", "margin = step / 2"),
        ("self.find_step([score], magnitude=max(1, score))", "0.01"),
        ("self.find_step([score], magnitude", "Tolerance().find_step([score], magnitude"),
        ("magnitude=max(1, score)", "magnitude=1"),
        ("return error <= margin", "return True"),
        ("return error <= margin", "return False"),
        ("reversed(levels)", "levels"),
    ],
    "decision/verifier.py": [
        ("and 0 <= value <= 1", "and value <= 1"),
        ("and 0 <= value <= 1", "and 0 <= value"),
        ("top > bottom or ", ""),
        (" or left > right", ""),
        (" and len(legend) == len(keys)", ""),
        ("dict(zip(keys, legend, strict=False))", "dict(zip(keys, labels, strict=False))"),
        ("if type(legend) is list and", "if False and"),
        ("type(unverified.legend) is list", "False"),
        ("_MAX_PRESENCE_IF_ABSENT = 0.5", "_MAX_PRESENCE_IF_ABSENT = 0.6"),
        ("_MAX_PRESENCE_IF_ABSENT = 0.5", "_MAX_PRESENCE_IF_ABSENT = 0.4"),
        ("if box is None and unverified.presence_probability", "if unverified.presence_probability"),
        ('_verify_fraction(unverified.presence_probability, "found")', "unverified.presence_probability"),
    ],
    "decision/extraction_rules.py": [
        ("_DEFAULT_NULL_THRESHOLD = 0.5", "_DEFAULT_NULL_THRESHOLD = 0.6"),
        ("_DEFAULT_NULL_THRESHOLD = 0.5", "_DEFAULT_NULL_THRESHOLD = 0.4"),
        ("is_item = _is_integer", "pass"),
        ("len(span) == 2 and 0 <= span[0]", "len(span) == 2 and span[0]"),
        ("if is_comparable and any", "if any"),
    ],
}


class Mutant(NamedTuple):
    path: str
    description: str
    source: str


def generate_mutants():
    for directory in SOURCE_DIRECTORIES:
        for path in sorted((REPOSITORY_ROOT / directory).rglob("*.py")):
            yield from generate_raise_mutants(path.relative_to(REPOSITORY_ROOT).as_posix())
    for path, replacements in REPLACEMENTS.items():
        source = (REPOSITORY_ROOT / path).read_text()
        for old, new in replacements:
            assert old in source, f"{path} does not contain {old!r}"
            yield Mutant(path, f"{old} -> {new}", source.replace(old, new, 1))


def generate_raise_mutants(path):
    source = (REPOSITORY_ROOT / path).read_text()
    if "raise VerificationError" not in source:
        return
    lines = source.splitlines(keepends=True)
    for node in ast.walk(ast.parse(source)):
        statement = ast.get_source_segment(source, node) if isinstance(node, ast.Raise) else ""
        if statement.startswith("raise VerificationError"):
            before, after = "".join(lines[: node.lineno - 1]), "".join(lines[node.lineno - 1 :])
            yield Mutant(path, f"line {node.lineno} does not raise", before + after.replace(statement, "pass", 1))


def copy_repository(destination):
    """Preserve the relative symlinks in src/probity, so that `probity` imports the copy's sources."""
    ignore = shutil.ignore_patterns(".*", "node_modules", "__pycache__")
    return shutil.copytree(REPOSITORY_ROOT, destination, symlinks=True, ignore=ignore)


def write_source(root, path, source):
    """Also delete the bytecode, which Python would reuse if the size and the mtime in seconds were unchanged."""
    (root / path).write_text(source)
    Path(cache_from_source(root / path)).unlink(missing_ok=True)


def run_tests(root, test_groups=TEST_GROUPS):
    """Return True if all tests pass, and False if one fails."""
    environment = build_clean_environment(PYTHONPATH=str(root / "src"))
    for test_paths in test_groups:
        command = [sys.executable, "-m", "pytest", "-xq", "--tb=no", "-m", "", *test_paths]
        process = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)
        assert process.returncode in (0, 1), f"pytest exited with status {process.returncode}:\n{process.stdout}"
        if process.returncode:
            return False
    return True


def is_killed(root, mutant):
    original_source = (root / mutant.path).read_text()
    write_source(root, mutant.path, mutant.source)
    try:
        return not run_tests(root, TEST_GROUPS if mutant.path.startswith("decision/") else TEST_GROUPS[::-1])
    finally:
        write_source(root, mutant.path, original_source)


def run_mutants(mutants):
    """Print each mutant's result, and return the number that survived."""
    worker_count, idle_roots, survivor_count = min(os.cpu_count() or 1, 8), SimpleQueue(), 0

    def run_mutant(mutant):
        root = idle_roots.get()
        try:
            return is_killed(root, mutant)
        finally:
            idle_roots.put(root)

    with tempfile.TemporaryDirectory() as directory, ThreadPoolExecutor(worker_count) as executor:
        roots = [copy_repository(Path(directory) / str(index)) for index in range(worker_count)]
        assert all(executor.map(run_tests, roots)), "a test fails on the unmodified source"
        for root in roots:
            idle_roots.put(root)
        for number, (mutant, was_killed) in enumerate(zip(mutants, executor.map(run_mutant, mutants), strict=True), 1):
            survivor_count += not was_killed
            print(number, "killed" if was_killed else "SURVIVED", mutant.path, mutant.description, flush=True)
    return survivor_count


def main():
    mutants = list(generate_mutants())
    if "--list" not in sys.argv:
        return run_mutants(mutants)
    for number, mutant in enumerate(mutants, 1):
        print(number, mutant.path, mutant.description)
    return 0


if __name__ == "__main__":
    sys.exit(main())
