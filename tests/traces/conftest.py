import pytest

import simhpc


@pytest.fixture
def replay(tmp_path):
    """Run a trace's text, by default on the machine where o = 1500 ns and a lone byte takes 5500 ns."""

    def run(text, cores, machine="loggops", engine="fast", **settings):
        (tmp_path / "trace").write_text(text)
        return simhpc.run(tmp_path / "trace", machine=machine, cores=cores, settings=settings, engine=engine)

    return run
