import os
import random
import subprocess
import sys

import pytest

from probity.gateway.core.request_id import generate_request_id

FORKING_PROGRAM = """
import os
from probity.gateway.core.request_id import generate_request_id
os.fork()
os.write(1, f"{generate_request_id()} ".encode())
"""


def test_ids_do_not_repeat_when_the_host_seeds_the_global_generator():
    random.seed(0)
    first_id = generate_request_id()
    random.seed(0)
    assert generate_request_id() != first_id


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs os.fork")
def test_forked_processes_generate_distinct_ids():
    assert len(set(subprocess.check_output([sys.executable, "-c", FORKING_PROGRAM]).split())) == 2
