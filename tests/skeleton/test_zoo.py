"""Each way of communicating is found from small runs, and holds message for message on larger ones."""

import pytest
from skeleton.ranks import predicted_seconds, predicted_traffic, record, recorded_seconds, recorded_traffic
from skeleton.zoo import ZOO

from simhpc.inference import infer


@pytest.mark.parametrize("name", ZOO)
def test_a_pattern_holds_on_more_ranks(name):
    program, built_from, predicted = ZOO[name]
    skeleton = infer([record(program, ranks) for ranks in built_from])
    assert not [own for own in skeleton.structure.statements if own.failure or own.gaps or own.guesses]
    for ranks in predicted:
        real, found = record(program, ranks), skeleton.program(ranks)
        assert predicted_traffic(found) == recorded_traffic(real)
        assert predicted_seconds(found).sum() == pytest.approx(recorded_seconds(real).sum(), rel=0.01)
