"""The built distribution is complete, has one top-level package, and runs the Python page's application."""

import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import venv
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.support.harness import build_alias, build_config
from tests.support.processes import REPOSITORY_ROOT, build_clean_environment, write_config

PYTHON_PAGE = REPOSITORY_ROOT / "docs/python.md"
SOURCE_DIRECTORIES = ("gateway", "adapters", "dialects", "decision")


def build_distribution(target, source_directory, output_directory):
    command = [sys.executable, "-m", "hatchling", "build", "-t", target, "-d", output_directory]
    subprocess.run(command, cwd=source_directory, check=True, capture_output=True)
    return next(output_directory.iterdir())


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    """The extracted wheel. It is built from the sdist, which has no symbolic links."""
    directory = tmp_path_factory.mktemp("install")
    with tarfile.open(build_distribution("sdist", REPOSITORY_ROOT, directory / "sdist")) as sdist:
        sdist.extractall(directory / "source", filter="data")
    with zipfile.ZipFile(build_distribution("wheel", next(directory.glob("source/*")), directory / "wheel")) as wheel:
        wheel.extractall(directory / "site")
    return directory / "site"


def test_the_wheel_has_one_top_level_package(site_directory):
    assert [path.name for path in site_directory.iterdir() if path.suffix != ".dist-info"] == ["probity"]


@pytest.mark.parametrize(
    "path", ["py.typed", "gateway/console/static/index.html", "gateway/analysis/comparison/report.html"]
)
def test_the_wheel_has_the_data_files(site_directory, path):
    assert (site_directory / "probity" / path).is_file()


def test_the_demo_runs_beside_modules_named_like_the_source_directories(site_directory, tmp_path):
    for name in SOURCE_DIRECTORIES:
        (tmp_path / f"{name}.py").write_text("raise RuntimeError('a user module was imported')")
    code = (
        "from probity import Probity; import probity.gateway.cli.main as cli; print(cli.__file__); cli.main(['demo'])"
    )
    environment = build_clean_environment(PYTHONPATH=str(site_directory))
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment, text=True)
    assert output.startswith(str(site_directory))
    assert "HTTP 502" in output


def link_requirements(requirements, site_packages, extras=()):
    """Install `requirements` and their dependencies without a network, as links to this environment's files."""
    for requirement in map(Requirement, requirements):
        if requirement.marker and not any(requirement.marker.evaluate({"extra": extra}) for extra in ("", *extras)):
            continue
        distribution = metadata.distribution(requirement.name)
        names = {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}
        new_names = [name for name in names if not (site_packages / name).exists()]
        for name in new_names:
            (site_packages / name).symlink_to(distribution.locate_file(name))
        if new_names or requirement.extras:
            link_requirements(distribution.requires or (), site_packages, requirement.extras)


@pytest.fixture(scope="module")
def run_python(site_directory, tmp_path_factory):
    """Runs Python in a new environment with only the wheel, its declared dependencies, pytest and OpenAI's SDK."""
    directory = tmp_path_factory.mktemp("environment")
    venv.create(directory, symlinks=True)
    paths = sysconfig.get_paths("venv", {"base": directory, "platbase": directory})
    site_packages = Path(paths["purelib"])
    shutil.copytree(site_directory, site_packages, dirs_exist_ok=True)
    (wheel,) = metadata.distributions(path=[str(site_directory)])
    link_requirements([*wheel.requires, "pytest", "openai"], site_packages)

    def run(*arguments, cwd, **variables):
        command, environment = [Path(paths["scripts"], "python"), *arguments], build_clean_environment(**variables)
        del environment["PYTHONPATH"]
        return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=200)

    return run


@pytest.fixture
def application_directory(tmp_path):
    """The files of docs/python.md: each code block that starts with a comment that names one."""
    for name, text in re.findall(r"```\w+\n# (\S+)\n(.*?)```", PYTHON_PAGE.read_text(), re.DOTALL):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


@pytest.mark.slow
def test_the_documented_application_passes_its_tests_in_a_new_environment(run_python, application_directory):
    original_paths = set(application_directory.rglob("*"))
    result = run_python("-B", "-m", "pytest", "-p", "no:cacheprovider", "-W", "error", cwd=application_directory)
    assert " 3 passed in " in result.stdout, result.stdout + result.stderr
    assert set(application_directory.rglob("*")) == original_paths


@pytest.mark.slow
def test_the_documented_client_calls_run_in_a_new_environment(run_python, application_directory, simulator):
    config = build_config({"triage": build_alias("typesafe")}, simulator.url, journal={})
    write_config(application_directory / "probity.yaml", config)
    code = "".join(re.findall(r"```python\n(?!# )(.*?)```", PYTHON_PAGE.read_text(), re.DOTALL))
    result = run_python("-c", code, cwd=application_directory)
    assert (result.returncode, result.stderr) == (0, "")
    assert simulator.call_counts == {"typesafe": 4}
