import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from penreg import PenregError, Surv
from penreg.formula import Encoder, caller_functions, encode


def columns(formula, data, **options):
    return encode(formula, data, **options)[0].layout.columns


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("y ~ . - c", "a b g[T.v] g[T.w]"),
        ("np.exp(y) ~ . - g", "a b c"),
        ("y ~ . - g + I(0.5*a^2)", "a b c I(0.5*a^2)"),
        ("y ~ (a + b)**2", "a b a:b"),
        ("y ~ Q('a') + `a` + a", "a"),
        ("y ~ I(a^2) + I(a ** 2)", "I(a^2)"),
        ("y ~ a +\n b", "a b"),
        ("y ~ poly(a,2)", "poly(a,2)[0] poly(a,2)[1]"),
        ("y ~ C(g,ref='v')", "C(g,ref='v')[T.u] C(g,ref='v')[T.w]"),
        ("y ~ C(g,Treatment('w'))", "C(g,Treatment('w'))[T.u] C(g,Treatment('w'))[T.v]"),
        ("y ~ C(a>0,levels=[True,False])", "C(a>0,levels=[True,False])[T.False]"),
    ],
)  # fmt: skip
def test_formula_gives_these_columns(d, formula, expected):
    assert columns(formula, d) == tuple(expected.split())


def test_dot_leaves_out_the_weights_column(d):
    encoder, design, _ = encode("y ~ . - g", d.assign(w=d.a.abs()), weights="w")

    assert encoder.layout.columns == ("a", "b", "c")
    assert_array_equal(design.weights, d.a.abs())


AWKWARD = [
    "class",
    "body mass",
    "a-b",
    "C",
    0,
    'x")',
    "np",
    "x²",
    "x.T",
    "`",
    "\\",
    "TRUE",
    "µ",
    "μ",
]


def test_awkward_names_are_columns_and_never_code():
    values = np.random.default_rng(0).normal(size=(20, len(AWKWARD)))
    data = pd.DataFrame(values, columns=AWKWARD).assign(y=np.arange(20.0))

    encoder, design, _ = encode("y ~ .^2", data)
    restored = Encoder.from_dict(encoder.to_dict(), {})

    assert encoder.layout.columns[: len(AWKWARD)] == tuple(map(str, AWKWARD))
    assert_array_equal(design.X[:, : len(AWKWARD)], values)
    assert_array_equal(restored.transform(data).X, design.X)


def test_a_column_may_share_a_functions_name(d):
    data = d.rename(columns={"g": "C", "a": "log", "b": "np"})

    assert_array_equal(
        encode("y ~ C(C) + np.exp(np) + log", data)[1].X, encode("y ~ g + exp(b) + a", d)[1].X
    )


def test_columns_named_like_other_terms_get_back_ticks(d):
    data = d.assign(**{"a:b": d.c, "Intercept": d.c**2})

    assert columns("y ~ `a:b` + Intercept + a:b", data) == ("`a:b`", "`Intercept`", "a:b")


def test_caret_is_a_power_on_small_integers():
    data = {"i": np.array([0, 1, 2, 100], dtype=np.int8), "y": [1.0, 3, 2, 5]}

    assert encode("y ~ I(i^2)", data)[1].X[:, 0].tolist() == [0, 1, 4, 10_000]


def test_layout_gives_terms_and_reference_levels(d):
    layout = encode("y ~ a * g", d)[0].layout

    assert layout.terms == ("a", "g", "a:g")
    assert layout.term_of_column.tolist() == [0, 1, 1, 2, 2]
    assert layout.reference_levels == {"g": "u"}


def test_onehot_keeps_every_level(d):
    encoder, design, _ = encode("y ~ a * g", d, contrasts="onehot")

    dummies = pd.get_dummies(d.g).to_numpy(float)
    assert encoder.layout.columns == ("a", "g[u]", "g[v]", "g[w]", "a:g[u]", "a:g[v]", "a:g[w]")
    assert encoder.layout.reference_levels == {}
    assert_array_equal(design.X, np.column_stack([d.a, dummies, d[["a"]].to_numpy() * dummies]))


def test_interaction_without_its_main_effects_spans_the_cells_without_redundancy(d):
    X = encode("y ~ g:h", d.assign(h=list("pq") * 30))[1].X

    assert X.shape[1] == 5
    assert np.linalg.matrix_rank(np.column_stack([np.ones(60), X])) == 6


def test_left_side_is_one_expression(d):
    encoder, design, _ = encode("y + a ~ . - g", d)

    assert encoder.layout.columns == ("b", "c")
    assert_array_equal(design.response["y + a"], d.y + d.a)


def test_response_on_the_right_is_left_out(d):
    encoder, _, omissions = encode("y ~ y + a", d)

    assert encoder.layout.columns == ("a",)
    assert omissions.reason_by_unused_column == {"y": "it is the response"}


def test_responses_keep_their_kind(d):
    response = encode("cbind(y, a > 0, g, factor(k)) ~ b", d.assign(k=[10, 2] * 30))[1].response

    assert response.dtypes.astype(str).tolist() == ["float64", "bool", "category", "category"]
    assert response["factor(k)"].cat.categories.tolist() == [2, 10]


@pytest.mark.parametrize(
    "left",
    ["Surv(a, b, c > 0)", "Surv(event = c > 0, time2 = b, time = a)", "Surv(a, b, event=c>0)"],
)
def test_survival_response_strata_and_offsets_stay_out_of_the_design(d, left):
    data = d.assign(k=[1, 2] * 30)

    encoder, design, _ = encode(f"{left} ~ y + strata(g, k) + offset(a) + offset(2*b)", data)

    assert encoder.layout.columns == ("y",)
    assert isinstance(design.response, Surv)
    assert_array_equal([design.response.start, design.response.stop], [d.a, d.b])
    assert_array_equal(design.response.status, d.c > 0)
    assert list(design.strata) == [f"{g}, {k}" for g, k in zip(data.g, data.k, strict=True)]
    assert_array_equal(design.offset, d.a + 2 * d.b)


def test_own_functions_come_from_the_caller(d):
    def hinge(x, at=0):
        x -= at
        return x.clip(lower=0)

    def shout(text):
        return text.str.upper()

    before = d.copy()
    encoder, design, _ = encode("y ~ hinge(a, at=1) + shout(g)", d, functions=caller_functions(0))

    assert encoder.layout.columns[1:] == ("shout(g)[T.V]", "shout(g)[T.W]")
    assert_array_equal(design.X[:, 0], np.maximum(before.a - 1, 0))
    pd.testing.assert_frame_equal(d, before)


def test_own_function_replaces_a_built_in_one_but_an_import_does_not(d):
    functions = {"center": lambda x: x - 50, "exp": math.exp}

    X = encode("y ~ center(a) + exp(b)", d, functions=functions)[1].X

    assert_allclose(X, np.column_stack([d.a - 50, np.exp(d.b)]))


@pytest.mark.parametrize("function", [lambda x: x - x.mean(), np.cumsum, lambda x: pd.qcut(x, 3)])
def test_own_function_that_looks_at_other_rows_is_refused(d, function):
    with pytest.raises(PenregError, match="same value alone"):
        encode("y ~ f(a)", d, functions={"f": function})


def test_a_variable_never_comes_from_the_caller(d):
    bb = d.a  # noqa: F841

    with pytest.raises(PenregError) as caught:
        encode("y ~ a + bb", d, functions=caller_functions(0))

    assert str(caught.value).splitlines() == [
        "The data has no column 'bb'. Did you mean 'b'?",
        "    y ~ a + bb",
        "            ^^",
    ]


@pytest.mark.parametrize(
    ("formula", "place", "words"),
    [
        ("y ~ . - typo", "typo", "no column"),
        ("y ~ lgo(a)", "lgo(a)", "Did you mean 'log'"),
        ("y ~ log(.)", ".", "among the terms"),
        ("y ~ a b", "b", "back-ticks"),
        ("y ~ a + * b", "*", "missing here"),
        ("y ~ a + b)", ")", "out of place"),
        ("y ~ `a + b", "`", "never closed"),
        ("y ~ a $ b", "$", "cannot hold"),
        ("y ~ a ~ b", "~", "out of place"),
        ("~ a", "~", "needs a response"),
        ("y ~ 2 * a", "2", "inside I"),
        ("y ~ a > 0", "a > 0", "wrap it in I"),
        ("y ~ a^0.5", "0.5", "whole number"),
        ("y ~ I(0 < a < 1)", "<", "chained"),
        ("y ~ I(3)", "I(3)", "no column"),
        ("y ~ mean(a)", "mean(a)", "one value for each row"),
        ("y ~ log(g)", "log(g)", "needs numbers"),
        ("y ~ bs(a, dff=4)", "bs(a, dff=4)", "dff"),
        ("y ~ poly(sign(a), 2)", "poly(sign(a), 2)", "distinct values"),
        ("y ~ C(g, ref='x')", "C(g, ref='x')", "no level 'x'"),
        ("y ~ C(g, Sum)", "Sum", "treatment coding"),
        ("y ~ factor(g, c('u', 'v'))", "factor(g, c('u', 'v'))", "'w'"),
        ("y ~ a:offset(b)", "offset(b)", "term of its own"),
        ("y ~ a + offset(g)", "g", "numbers"),
        ("Surv(a) ~ b", "Surv(a)", "time, status"),
        ("y ~ I(a - a.mean())", "a.mean()", "no function"),
        ("y ~ np.load('f')", "np.load('f')", "no function"),
        ("y ~ __import__('os')", "__import__('os')", "no function"),
        ("y ~ I(a).T", ".T", "operator"),
        ("y ~ np.exp(a, b)", "np.exp(a, b)", "1 argument"),
    ],
)
def test_a_mistake_is_underlined(d, formula, place, words):
    with pytest.raises(PenregError, match=words) as caught:
        encode(formula, d)

    line, carets = str(caught.value).splitlines()[-2:]
    assert line[carets.index("^") : len(carets)] == place


def one_of_words(text):
    return st.sampled_from(text.split())


PIECES = """a b g y k . 0 1 2 -1 1.5 1e999 + - * / : ^ ** ( ) ( ) , = ~ ! & == > %in% %% ` ' " [ ]
    'u' `a` TRUE NULL NA I( C( Q( c( log( bs( ns( poly( scale( cut( offset( strata( Surv("""
CALLS = """I C c log bs ns poly scale cut offset strata factor relevel ifelse is.na mean quantile
    Treatment round np.clip as.numeric pmin"""
ATOMS = "a b g k y . 0 1 3 0.5 1e999 'u' TRUE NULL NA Inf c() c(0,1) (1:3)"
EXPRESSIONS = st.recursive(
    one_of_words(ATOMS),
    lambda inner: st.one_of(
        st.builds("({} {} {})".format, inner, one_of_words("+ - * / : ^ == > & %in%"), inner),
        st.builds("{}({})".format, one_of_words(CALLS), st.lists(inner, max_size=3).map(",".join)),
        st.builds("{}(a, {})".format, one_of_words(CALLS), inner),
        st.builds("-{}".format, inner),
    ),
    max_leaves=6,
)
FORMULAS = st.one_of(
    st.text(),
    st.text().map("y ~ {}".format),
    st.lists(one_of_words(PIECES), max_size=10).map(lambda pieces: "y ~ " + "".join(pieces)),
    EXPRESSIONS.map("y ~ b + {}".format),
    EXPRESSIONS.map("y ~ I({})".format),
    EXPRESSIONS.map("{} ~ b".format),
)
SMALL = pd.DataFrame(np.random.default_rng(0).normal(size=(12, 3)), columns=["a", "b", "y"]).assign(
    g=list("uvw") * 4, k=[0, 1, 2, np.nan] * 3
)


@pytest.mark.filterwarnings("ignore:Dropped the rows in which a term is not defined")
@settings(max_examples=1500, derandomize=True, database=None, deadline=None)
@given(FORMULAS, st.sampled_from(["drop", "mean"]))
def test_any_text_gives_an_error_or_a_design_that_can_be_saved(formula, missing):
    try:
        encoder, design, _ = encode(formula, SMALL, missing=missing)
    except PenregError:
        return

    restored = Encoder.from_dict(encoder.to_dict(), {})
    assert np.isfinite(design.X).all()
    assert_array_equal(restored.transform(SMALL[design.kept], response=True).X, design.X)


@pytest.mark.parametrize(
    "right", ["(" * 5000 + "a" + ")" * 5000, "-" * 5000 + "a", "a" + "^a" * 5000]
)
def test_deep_nesting_is_refused(d, right):
    with pytest.raises(PenregError, match="nested"):
        encode(f"y ~ {right}", d)
