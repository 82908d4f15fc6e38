import torch

from w2c.decompile.circuit.halves import helped_by, in_halves
from w2c.decompile.circuit.search import helper_threads


def test_halves_give_the_values_and_slopes_of_the_whole_and_a_helper_changes_no_bit():
    generator = torch.Generator().manual_seed(0)
    matrix, inputs = torch.randn(8, 5, generator=generator), torch.randn(7, 3, 8, generator=generator)

    def function(values):
        return (values @ matrix).tanh()

    def with_slopes(run):
        leaf = inputs.clone().requires_grad_()
        outputs = run(leaf)
        return outputs, *torch.autograd.grad(outputs.square().sum(), leaf)

    with torch.enable_grad():
        alone = with_slopes(lambda leaf: in_halves(function, leaf))
        torch.testing.assert_close(alone, with_slopes(function))
        with helper_threads(1) as helper, helped_by(helper):
            torch.testing.assert_close(with_slopes(lambda leaf: in_halves(function, leaf)), alone, rtol=0, atol=0)
