import pytest

from reconmil_core.maps.what_if import WhatIf


def answer(without, alone, **fields):
    return WhatIf(without=without, alone=alone, n_in_region=1, n_patches=9, **fields)


def two(p_tumour):
    return {"p_normal": 1 - p_tumour, "p_tumour": p_tumour}


@pytest.mark.parametrize(
    ("whole", "result", "words"),
    [
        (
            two(0.9),
            answer(two(0.2), two(1.0)),
            "the probability of tumour falls from 90.0% to 20.0%, and the model favours normal. "
            "From the region alone it is >99.9%.",
        ),
        (
            two(0.1),
            answer(two(0.1001), two(0.7)),
            "the probability of normal hardly changes. "
            "From the region alone it is 30.0%, and the model favours tumour.",
        ),
        (
            {"risk": -0.5},
            answer({"risk": 0.25}, {"risk": -2}),
            "the risk rises from -0.50 to 0.25. From the region alone it is -2.00.",
        ),
        (
            two(0.1),
            answer(two(0.02), two(0.9), is_tissue_share=True),
            "the share of tumour falls from 10.0% to 2.0%. From the region alone it is 90.0%.",
        ),
    ],
)
def test_the_words_fit_the_task(whole, result, words):
    assert result.in_words(whole) == f"Without the region, {words}"


def test_a_class_that_leads_anywhere_is_listed():
    whole, without, alone = (
        dict(zip("abcde", shares, strict=True))
        for shares in [(0, 0, 0.45, 0.55, 0), (0, 0.3, 0.25, 0.25, 0.2), (0.3, 0.2, 0.2, 0.2, 0.1)]
    )
    assert answer(without, alone).telling_outputs(whole, 3) == ["d", "b", "a"]
