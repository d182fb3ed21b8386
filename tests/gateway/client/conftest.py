import pytest

import probity
from tests.support.embedding import serve_scripted_upstream, write_client_config


@pytest.fixture(scope="session")
def _upstream():
    with serve_scripted_upstream() as upstream:
        yield upstream


@pytest.fixture
def upstream(_upstream):
    _upstream.reset()
    return _upstream


@pytest.fixture
def config_path(tmp_path, upstream):
    return write_client_config(tmp_path, upstream.url)


@pytest.fixture
def client(config_path):
    with probity.Client(config_path) as client:
        yield client
