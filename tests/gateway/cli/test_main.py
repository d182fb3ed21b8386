import subprocess
import sys

from tests.support.processes import build_clean_environment


def test_command_declarations_import_no_slow_library():
    code = (
        "import sys, probity.gateway.cli.main;"
        "print({'pydantic', 'httpx', 'aiohttp', 'yaml', 'uvicorn'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], env=build_clean_environment(), text=True) == "set()\n"
