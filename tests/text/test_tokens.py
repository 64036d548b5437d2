import json

import pytest
from spacy.lang.en import English

from extractors.text.tokens import detokenize, normalised_text, tokenize
from tests.support import sample


@pytest.mark.parametrize(
    "typed", ["Isn't it sunny?", "isn\u2019t  it sunny", " ISN'T IT\u00a0SUNNY ?? ", "isn`t it\tsunny\uff1f"]
)
def test_ways_of_typing_a_question(typed):
    assert tokenize(typed, question=True) == ["is", "n't", "it", "sunny", "?"]


def test_answers_gain_no_question_mark_and_long_text_is_cut():
    assert tokenize("Yes, 2") == ["yes", ",", "2"]
    assert tokenize("a, " * 10**5) == ["a", ","] * 10
    assert tokenize("a " * 30, question=True) == ["a"] * 19 + ["?"]
    assert tokenize(" ") == []


def test_tokens_read_back():
    text = "no, i can't see the man's t-shirt (sorry)."
    assert detokenize(tokenize(text)) == text


def test_splitting_by_chunk_equals_spacy_on_whole_strings():
    answers = json.loads(sample("data/visdial/visdial_1.0_val_97.json").read_text())["data"]["answers"]
    tokenizer = English().tokenizer
    for answer in answers:
        assert tokenize(answer) == [token.text for token in tokenizer(normalised_text(answer))][:20]
