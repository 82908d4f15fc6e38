import numpy as np
import pytest
import torch

from tests.tiny_models import FAMILIES, PREVIOUS_TOKEN, heads_run, model_folder, plain_network, sequences, tiny_model
from w2c.heads.programs import HeadPrograms
from w2c.heads.record import read_programs
from w2c.heads.replace.losses import ReferenceBatch, make_example
from w2c.heads.replace.orders import _BatchReplacements, measure_damage
from w2c.heads.replace.questions import Choice, accuracy, check_lengths, encode_choices, log_likelihoods, rows_of
from w2c.heads.replace.replacement_setup import ReplacementSetup
from w2c.heads.replace.replacements import program_replacements, replacing
from w2c.heads.replace.swapped import swapped, swapped_model
from w2c.models.pretrained.batches import padded
from w2c.models.sites import Head
from w2c.runs.errors import UserError
from w2c.runs.journal import MemoryJournal
from w2c.tasks.questions import Question

CLOSE = {"atol": 1e-4, "rtol": 1e-4}


def programs_of(family):
    return HeadPrograms(read_programs(heads_run(family).path / "programs"), causal=family != "bert")


@pytest.mark.parametrize("family", FAMILIES)
def test_a_heads_own_attention_leaves_the_logits_unchanged_and_anothers_does_not(family):
    model, (ids,) = tiny_model(family), sequences(family, [15])
    (own,), batch = model.attention([ids], model.heads), padded([ids], causal=model.causal)
    expected = plain_network(family)(torch.tensor([ids])).logits.log_softmax(-1)

    def output(matrices):
        replacements = dict(zip(model.heads, torch.tensor(matrices)[:, None], strict=True))
        return model.log_probabilities(model.run(batch, replacing(replacements)).output)

    torch.testing.assert_close(output(own), expected, **CLOSE)
    assert (output(own[[1, 0, *range(2, 8)]]) - expected).abs().max() > 1e-2


@pytest.mark.parametrize("family", FAMILIES)
def test_batched_equals_single_and_skipping_lower_layers_changes_nothing(family):
    model = tiny_model(family)
    examples, heads = [make_example(model, ids, 0) for ids in sequences(family)], [Head(1, 0), Head(1, 3)]
    with programs_of(family) as programs:
        trial = ReferenceBatch(model, examples)
        together = trial.measure(program_replacements(model, programs, trial.batch, heads))
        for example, (loss, kl) in zip(examples, together.T, strict=True):
            batch = padded([example.ids], causal=model.causal)
            edits = (None, replacing(program_replacements(model, programs, batch, heads)))
            before, after = (
                model.log_probabilities(model.run(batch, e).output)[0, list(example.positions)] for e in edits
            )
            assert loss == pytest.approx(-after[range(len(after)), list(example.targets)].sum().item(), rel=1e-4)
            assert kl == pytest.approx(torch.kl_div(after, before, log_target=True).sum().item(), abs=1e-4)
            assert kl > 1e-3


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("side", ["left", "right"])
def test_the_swapped_model_ignores_padding(family, side):
    model, (long, short) = tiny_model(family), sequences(family, [12, 7])
    kept = slice(5, None) if side == "left" else slice(7)
    ids, mask = torch.tensor([long, [0] * 12]), torch.tensor([[1] * 12, [0] * 12])
    ids[1, kept], mask[1, kept] = torch.tensor(short), 1
    with programs_of(family) as programs, swapped(model, programs):
        together = model.network(ids, attention_mask=mask, position_ids=(mask.cumsum(1) - 1).clip(0)).logits
        alone = model.network(torch.tensor([short])).logits[0]
    torch.testing.assert_close(together[1, kept], alone, **CLOSE)


@pytest.mark.parametrize("family", ["gpt2", "llama"])
@pytest.mark.parametrize("beams", [1, 3])
def test_generation_is_the_same_with_and_without_the_cache(family, beams):
    ids = torch.tensor(sequences(family, [6]))
    options = {"max_new_tokens": 10, "do_sample": False, "num_beams": beams, "pad_token_id": 0}
    with swapped_model(heads_run(family).path, device="cpu") as (network, _):
        cached, uncached = (network.generate(ids, use_cache=cache, **options) for cache in (True, False))
    assert cached.tolist() == uncached.tolist()
    original = plain_network(family).generate(ids, **options).tolist()
    assert network.generate(ids, **options).tolist() == original != cached.tolist()


def test_with_the_cache_rules_make_only_new_rows_and_other_programs_the_whole_matrix(monkeypatch):
    model, (long, short) = tiny_model("llama"), sequences("llama", [9, 5])
    sources = read_programs(heads_run("llama").path / "programs") | {Head(1, 2): PREVIOUS_TOKEN}
    ids, mask = torch.tensor([long, [0] * 4 + list(short)]), torch.tensor([[1] * 9, [0] * 4 + [1] * 5])
    options = {"max_new_tokens": 4, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    options |= {"attention_mask": mask, "pad_token_id": 0}
    with HeadPrograms(sources, causal=True) as programs, swapped(model, programs):
        uncached, attend, asked = model.network.generate(ids, use_cache=False, **options), programs.attend, []
        monkeypatch.setattr(programs, "attend", lambda tokens, heads: asked.append(len(heads)) or attend(tokens, heads))
        cached = model.network.generate(ids, **options)
    assert asked == [8] * 2 + [1] * 6
    torch.testing.assert_close(cached.logits, uncached.logits, **CLOSE)


def test_hand_written_programs_are_swapped_in_and_cheats_are_refused(tmp_path):
    (tmp_path / "L1H2.py").write_text(PREVIOUS_TOKEN)
    (tmp_path / "L0H0.py").write_text(PREVIOUS_TOKEN.replace("return matrix", "return matrix + len(tokens)"))
    model = str(model_folder("gpt2"))
    with swapped_model(tmp_path, ["L1H2"], model=model, device="cpu") as (network, tokenizer):
        attention = network(**tokenizer("The fox ran home", return_tensors="pt"), output_attentions=True).attentions
    assert attention[1][0, 2].diagonal(-1).min() == 1
    with pytest.raises(UserError, match="L0H0 looks at later tokens"), swapped_model(tmp_path, model=model):
        pass


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_packed_choices_score_as_they_do_one_by_one(family):
    model = tiny_model(family)
    questions = [
        Question("The fox ran to the", ["farm", "far end of the forest"], 0),
        Question("so " * 80, ["a", "b"], 1),
    ]
    row = [choice for question in questions for choice in encode_choices(model, question)]

    def one_by_one(network):
        outputs = [network(torch.tensor([ids])).logits[0, -len(targets) :].log_softmax(-1) for ids, targets in row]
        return [out[range(len(out)), list(choice.targets)].sum() for out, choice in zip(outputs, row, strict=True)]

    with programs_of(family) as programs:
        found = log_likelihoods(model, programs, row, [[], model.heads])
        with swapped(model, programs):
            np.testing.assert_allclose(found, [one_by_one(plain_network(family)), one_by_one(model.network)], rtol=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_heads_that_are_tried_side_by_side_do_the_damage_that_each_does_alone(family):
    model = tiny_model(family)
    examples = [make_example(model, ids, 0) for ids in sequences(family)]
    trial, tokens = ReferenceBatch(model, examples), sum(len(example.positions) for example in examples)
    with programs_of(family) as programs:
        damage = measure_damage(
            ReplacementSetup(model, programs, model.heads, examples, examples, MemoryJournal()), "programs", 1000
        )
        alone = [trial.measure(program_replacements(model, programs, trial.batch, [head])) for head in model.heads]
    np.testing.assert_allclose(damage, (alone - trial.measure({})).sum(axis=2) / tokens, atol=1e-5)


def test_the_slopes_that_order_the_heads_equal_finite_differences():
    model, step = tiny_model("gpt2"), 0.02
    examples = [make_example(model, ids, 0) for ids in sequences("gpt2")]
    trial, replaced = ReferenceBatch(model, examples), np.arange(len(model.heads)) % 2 == 0
    with programs_of("gpt2") as programs:
        setup = ReplacementSetup(model, programs, model.heads, examples, examples, MemoryJournal())
        slopes = _BatchReplacements(setup, examples).gradients("programs", replaced)
        replacements = program_replacements(model, programs, trial.batch, model.heads)

    def means(gates):
        losses = trial.token_losses(replacements, dict(zip(model.heads, torch.tensor(gates).float(), strict=True)))
        return np.array([values.mean().item() for values in losses])

    moves = step * np.eye(len(replaced))
    loss, kl = np.transpose([(means(replaced + move) - means(replaced - move)) / (2 * step) for move in moves])
    assert np.abs(kl).max() > 0.01
    np.testing.assert_allclose([slopes["of_kl"], slopes["of_text"]], [kl, loss - kl], rtol=0.02, atol=5e-4)


def test_acc_norm_divides_by_characters():
    scores = accuracy([Question("q", ["éé", "abc"], 1), Question("q", ["a", "b"], 0)], [-2.0, -2.5, -1.0, -2.0])
    assert scores == {"n": 2, "acc": 0.5, "acc_stderr": 0.5, "acc_norm": 1.0, "acc_norm_stderr": 0.0}


def test_choices_that_share_no_prefix_do_not_make_one_huge_row():
    # A context that is cut to the model's positions starts at another token for each choice.
    cut = [Choice(tuple(range(start, start + 1024)), (0,)) for start in range(4)]
    shared = [Choice((*range(1000), last), (0,)) for last in range(4)]
    assert list(rows_of([cut, shared])) == [*([choice] for choice in cut), shared]


def test_a_question_that_is_too_long_for_memory_is_refused():
    questions = [[Choice((1,) * length, (0,))] for length in (16, 17)]
    with pytest.raises(UserError, match=r"Question 2 of sciq has 17 tokens.* limit is 16"):
        check_lengths(tiny_model("gpt2"), "sciq", questions, 2**20)
