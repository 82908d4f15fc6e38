from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from w2c.discrete.evaluate.selection import Candidate, choose
from w2c.discrete.metrics import Score


def candidate(size, error, warm_up=0, wiring="annealing", flow=False):
    score = Score(steps=10, agreement=0.5, error=error, exact=error == 0)
    member = SimpleNamespace(flow=flow, warm_up=warm_up, wiring=wiring, cost=-size)
    return Candidate(member, score, SimpleNamespace(program=SimpleNamespace(size=size, results=())), (score,))


@given(st.lists(st.tuples(st.integers(1, 9), st.floats(1, 1.1), st.integers(0, 1)), min_size=1), st.booleans())
def test_no_program_beats_the_chosen_one_in_both_size_and_error(figures, flow):
    candidates = [candidate(*own, flow=flow) for own in figures]
    chosen = choose(candidates)
    assert not any(other.size < chosen.size and other.error < chosen.error for other in candidates)


def test_of_equal_programs_the_annealed_one_is_chosen():
    assert choose([candidate(3, 0, wiring="polishing"), candidate(3, 0)]).member.wiring == "annealing"
