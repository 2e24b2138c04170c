import copy
import math

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from testbed.apps.v2x import datasets, evaluation
from testbed.apps.v2x.card import Card
from testbed.apps.v2x.description import Description, Feature
from testbed.apps.v2x.generation import generate
from testbed.apps.v2x.llama import Cache
from testbed.apps.v2x.models import DigitModel, Guess
from testbed.apps.v2x.tokenizer import END, GAP, VOCABULARY, Batch, Role, Tokenizer, fit_scales
from tests.apps.drives import own_config
from tests.apps.local_grid import settings_of

CPU = torch.device("cpu")
PAIR = Description(name="", groups={"in": {"street": "text"}, "out": {"rsrp": 1, "cqi": 0}})


@pytest.fixture(scope="module", params=["digits", "mixed"])
def untrained(request, tmp_path_factory):
    """A model with weights so large that every token counts, its tokenizer, and some rows."""
    config = {"kind": request.param, "order": "time,quality,side,configuration"}
    settings = settings_of("v2x", own_config(tmp_path_factory.mktemp("drives")) | config)
    dataset = datasets.load(settings)
    card = Card.of(settings, dataset)
    torch.manual_seed(0)
    model = card.model().requires_grad_(False)
    for matrix in (parameter for parameter in model.parameters() if parameter.ndim == 2):
        matrix.normal_(std=0.15)
    return model, card.tokenizer(), dataset.held_out[:4]


@pytest.mark.parametrize(("size", "count"), [(0, 409_472), (1, 10_027_584), (2, 31_753_216)])
def test_sizes_are_those_of_the_nncodec_work(size, count):
    with torch.device("meta"):
        assert sum(parameter.numel() for parameter in DigitModel(size).parameters()) == count


def test_a_row_is_names_digits_and_gaps():
    tokenizer = Tokenizer(PAIR)
    [row] = tokenizer.encode(pd.DataFrame({"street": [""], "rsrp": [-97.26], "cqi": [math.nan]}))
    ids, (street, rsrp, cqi) = [token.id for token in row], tokenizer.names.values()
    assert ids[:3] + ids[8:] == [street, GAP, rsrp, cqi, GAP, END]
    assert [tokenizer.spell([token]) for token in ids[3:8]] == list("-97.3")
    roles = [Role.PROMPT] * 3 + [Role.VALUE] * 5 + [Role.STOP, Role.VALUE, Role.STOP]
    assert [token.role for token in row] == roles


@given(st.text(min_size=1))
def test_any_text_is_spelled_within_the_vocabulary_and_back(text):
    tokenizer = Tokenizer(PAIR)
    [prompt] = tokenizer.prompts(pd.DataFrame({"street": [text]}, dtype=object))
    assert max(token.id for token in prompt) < VOCABULARY
    assert tokenizer.spell([token.id for token in prompt[1:-1]]) == text


@given(st.lists(st.integers(-3, 3) | st.integers(0, 10**9), min_size=1))
def test_a_training_value_comes_back_from_its_rank(values):
    rows, cqi = pd.DataFrame({"cqi": values}, dtype=float), PAIR.targets[1]
    tokenizer = Tokenizer(PAIR, fit_scales(rows, [cqi]))
    assert tokenizer.numbers(cqi, tokenizer.ranks(cqi, rows["cqi"].to_numpy())).tolist() == values


def test_reading_in_uneven_pieces_through_the_cache_equals_reading_at_once(untrained):
    model, tokenizer, rows = untrained
    encoded = tokenizer.encode(rows)
    expected = model(Batch.of(encoded, CPU)).logits
    cache, rng, read = Cache(len(rows), CPU), np.random.default_rng(0), np.zeros(len(rows), int)
    for ends in np.cumsum([rng.integers(3, 6, 4), *rng.integers([1, 0, 0, 0], 4, (6, 4))], axis=0):
        pieces = [row[start:end] for row, start, end in zip(encoded, read, ends, strict=True)]
        logits = model(Batch.of(pieces, CPU), cache).logits
        for at, (start, count) in enumerate(zip(read, map(len, pieces), strict=True)):
            torch.testing.assert_close(
                logits[at, :count], expected[at, start:][:count], atol=1e-3, rtol=0
            )
        read = ends


def test_a_batch_predicts_what_its_rows_do_alone_and_never_sees_the_truth(untrained, monkeypatch):
    monkeypatch.setattr("testbed.apps.v2x.generation.MAX_CHARACTERS", 5)
    model, tokenizer, rows = untrained
    together, passes = generate(model, tokenizer, rows)
    blind = rows.drop(columns=["cell", "mode"])
    calls = []
    with model.register_forward_hook(lambda *_: calls.append(1)):
        alone = [generate(model, tokenizer, blind[at : at + 1])[0] for at in range(len(rows))]
    pd.testing.assert_frame_equal(together, pd.concat(alone))
    assert passes == len(calls) / len(rows)
    assert together["cell"].notna().all()


def test_training_and_the_cache_leave_no_tensor_on_the_cpu(untrained):
    """The meta device refuses to mix with the CPU, as a GPU does."""
    model, tokenizer, rows = untrained
    meta = torch.device("meta")
    model = copy.deepcopy(model).to(meta).requires_grad_()
    batch, cache = Batch.of(tokenizer.encode(rows), meta), Cache(len(rows), meta)
    model.loss(batch, 0.1).backward()
    assert all(parameter.grad.is_meta for parameter in model.parameters())
    assert all(model(piece, cache).logits.is_meta for piece in (batch[:5], batch[5:]))


def test_accuracy_counts_values_only_and_the_slides_way_counts_everything():
    class AlwaysNine(DigitModel):
        def forward(self, batch):
            logits = torch.zeros(*batch.ids.shape, VOCABULARY)
            logits[..., nine] = math.log(VOCABULARY - 1)
            return Guess(logits, None)

    tokenizer = Tokenizer(PAIR)
    rows = pd.DataFrame({"street": ["a", "a"], "rsrp": [-99.0, math.nan], "cqi": [9.0, 1.0]})
    nine = tokenizer.encode(rows)[0][-2].id
    scores = evaluation.token_scores(AlwaysNine(0), tokenizer, rows)
    assert scores["accuracy"] == 3 / 8
    assert scores["perplexity"] == pytest.approx((2**3 * (2 * (VOCABULARY - 1)) ** 5) ** (1 / 8))
    assert scores["all_tokens_accuracy"] == pytest.approx((3 + 4) / 20)  # Four are padding.


def test_errors_leave_out_gaps_and_relative_ones_also_zeros():
    truth = pd.DataFrame({"x": [-100, 50, 0, math.nan], "mode": ["lte", "5g", "", ""]})
    guess = pd.DataFrame({"x": [-90, 65, 5, 1], "mode": ["LTE"] * 4})
    features = [Feature(name="x", kind=0), Feature(name="mode", kind="text")]
    errors = evaluation.feature_errors(guess, truth, features)
    assert errors == {"x": pytest.approx((3, 0.2, 10)), "mode": (2, 0.5, 0.5)}
