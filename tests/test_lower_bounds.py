"""`make test-lowest` proves the lower bounds only if its lock file pins exactly those versions."""

import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from tests.support.processes import REPOSITORY_ROOT

PROJECT = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())["project"]
DEPENDENCY_GROUPS = [PROJECT["dependencies"], *PROJECT["optional-dependencies"].values()]
DEPENDENCIES = [Requirement(line) for group in DEPENDENCY_GROUPS for line in group]
LOCK_TEXT = (REPOSITORY_ROOT / "requirements/lowest.txt").read_text()


def get_versions(requirement, *operators):
    return [Version(clause.version) for clause in requirement.specifier if clause.operator in operators]


@pytest.mark.parametrize("dependency", [entry for entry in DEPENDENCIES if entry.name != "pydantic-core"], ids=str)
def test_the_lowest_lock_pins_each_lower_bound(dependency):
    pins = {pin.name: pin for pin in map(Requirement, LOCK_TEXT.splitlines())}
    pin = pins[canonicalize_name(dependency.name)]
    assert get_versions(pin, "==") == get_versions(dependency, ">=", "~="), "run `make lock`, or raise the bound"


def test_the_lowest_lock_has_no_urls():
    assert "://" not in LOCK_TEXT
