"""s(x) and s(.): optimality, shape, awkward columns, and how results speak of them."""

import json
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import special

import penreg
from penreg import PenregError
from penreg.sklearn import PenalizedRegressor

N = 400
CURVE_WEIGHT = 1.5


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(-2, 2, (N, 3)), columns=["a", "b", "c"])
    frame["g"] = rng.choice(["p", "q", "r"], N)
    frame["y"] = np.sin(2 * frame.a) + frame.b + (frame.g == "q") + rng.normal(0, 0.4, N)
    return frame


def columns_of(path, rows):
    encoder = path._description.encoder
    return pd.DataFrame(encoder.transform(rows).X, columns=encoder.layout.columns)


def shapes(model):
    (table,) = (one for one in model.summary().tables if one.caption == "Smooth terms")
    return table.frame


def partial_likelihood_scores(eta, time, weights):
    """Minus the derivative in each row's predictor, for events without ties."""
    at_risk = time[None, :] >= time[:, None]
    risks = weights * np.exp(eta)
    return weights - risks * ((weights / (at_risk @ risks)) @ at_risk)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "cox"])
def test_solutions_are_optimal_with_weights_an_offset_and_factors(data, family):
    rng = np.random.default_rng(1)
    rows = data.assign(w=rng.uniform(0.5, 2, N), z=rng.normal(0, 0.2, N), event=1)
    rows["r"] = {
        "gaussian": data.y,
        "binomial": (data.y > rng.logistic(size=N)) * 1,
        "poisson": rng.poisson(np.exp(data.y / 2)),
        "cox": rng.exponential(np.exp(-data.y)),
    }[family]
    response = "Surv(r, event)" if family == "cox" else "r"
    formula = f"{response} ~ s(a) + s(b, monotone='up') + c + s(g) + offset(z)"
    path = penreg.fit(formula, rows, family=family, weights="w", penalty_factor={"a": 2}, tol=1e-7)
    X = columns_of(path, rows)
    shares = (rows.w / rows.w.sum()).to_numpy()
    X -= shares @ X
    covariances = X.T * shares @ X
    factors = pd.Series(np.where(X.columns.str.startswith("s(a)"), 2.0, 1.0), X.columns)
    factors /= factors.mean()

    # Each group's penalty is the length of root @ coefficients.
    roots = {}
    for name in ("s(a)[line]", "s(b, monotone='up')[line]", "c"):
        roots[(name,)] = np.sqrt(covariances.loc[[name], [name]].to_numpy())
    for term in ("s(a)", "s(b, monotone='up')"):
        curves = tuple(X.filter(like=f"{term}[curve"))
        roots[curves] = CURVE_WEIGHT * np.eye(len(curves))
    dummies = ["g[T.q]", "g[T.r]"]
    roots[tuple(dummies)] = np.sqrt(2) * np.linalg.cholesky(covariances.loc[dummies, dummies]).T
    assert sorted(name for group in roots for name in group) == sorted(X.columns)

    for lam in path.lambdas[[1, 12, 25, 45]]:
        eta = path.predict(rows, lam, type="link").to_numpy()
        if family == "cox":
            scores = partial_likelihood_scores(eta, rows.r.to_numpy(), shares)
        else:
            mean = {"gaussian": np.array, "binomial": special.expit, "poisson": np.exp}[family]
            scores = shares * (rows.r.to_numpy() - mean(eta))
        assert abs(scores.sum()) < 1e-6
        for group, root in roots.items():
            names = list(group)
            point = root @ path.coef(lam)[names].to_numpy()
            pull = np.linalg.solve(root.T, scores @ X[names].to_numpy()) / (lam * factors[names[0]])
            if "monotone" in names[0]:
                assert (point >= 0).all()
                pull = np.where(point > 0, pull, np.maximum(pull, 0))
            if point.any():
                assert pull == pytest.approx(point / np.linalg.norm(point), abs=1e-5)
            else:
                assert np.linalg.norm(pull) < 1 + 1e-5


def test_each_effect_comes_out_zero_straight_or_curved(data):
    model = penreg.fit("y ~ s(.)", data).cv().at()
    table = shapes(model)
    assert table["shape"].to_dict() == {"s(a)": "curved", "s(b)": "straight", "s(c)": "zero"}
    assert model.selected == ["s(a)", "s(b)", "g"]
    assert model.n_features == 3
    assert "curve 1" not in str(model.summary())

    grid = np.linspace(-1.9, 1.9, 100)
    along_a = model.predict(pd.DataFrame({"a": grid, "b": 0.0, "g": "p"}))
    along_b = model.predict(pd.DataFrame({"a": 0.0, "b": grid, "g": "p"}))
    assert np.std(along_a - np.sin(2 * grid)) < 0.15
    assert np.diff(along_b) / np.diff(grid) == pytest.approx(table.loc["s(b)", "slope"])
    assert table.loc["s(a)", "range"] == pytest.approx(np.ptp(along_a), rel=0.01)


def test_a_smooth_of_one_degree_of_freedom_is_the_lasso(data):
    smooth = penreg.fit("y ~ s(a, df=1) + b", data).coef(0.05)
    assert smooth.to_numpy() == pytest.approx(penreg.fit("y ~ a + b", data).coef(0.05).to_numpy())


@pytest.mark.parametrize("df", [2, 3, 7])
def test_df_is_the_rank_of_an_unpenalized_smooth(data, df):
    path = penreg.fit(f"y ~ s(a, df={df})", data, lambdas=[0])
    assert np.linalg.matrix_rank(columns_of(path, data)) == len(path.coef(0)) - 1 == df


def test_few_values_can_each_have_their_own_mean(data):
    rows = data.assign(k=np.resize([0, 1, 2, 50], N))
    fitted = penreg.fit("y ~ s(k)", rows, lambdas=[0]).predict(rows, 0)
    assert fitted.to_numpy() == pytest.approx(rows.groupby("k").y.transform("mean").to_numpy())


AWKWARD = {
    "skewed": lambda z: np.exp(5 * z),
    "heavy tails": lambda z: np.tan(np.pi * (special.ndtr(z) - 0.5)),
    "spike at zero": lambda z: np.maximum(z - 1.3, 0),
    "spike within": lambda z: np.where(np.abs(z) < 1, 0, z),
    "ties": lambda z: np.round(2 * z),
    "ties but for rounding": lambda z: np.select([z < -0.5, z < 0], [0.3, 0.1 + 0.2], np.ceil(z)),
    "two values": lambda z: (z > 0) * 1.0,
    "one wild value": lambda z: np.where(z == z.max(), 1e12, z),
    "far from zero": lambda z: 1e9 + z,
    "tiny": lambda z: 1e-100 * z,
}


@pytest.mark.parametrize("term", ["s(x)", "s(x, monotone='up')"])
@pytest.mark.parametrize("kind", AWKWARD)
def test_awkward_columns_are_fitted_well_and_stay_level_beyond_their_range(kind, term):
    rng = np.random.default_rng(2)
    x = AWKWARD[kind](rng.normal(size=N))
    truth = 3 * pd.Series(x.astype(np.float32) if "rounding" in kind else x).rank(pct=True) ** 2
    rows = pd.DataFrame({"x": x, "y": truth + rng.normal(0, 0.3, N)})
    model = penreg.fit(f"y ~ {term}", rows, n_lambdas=30).cv(5).at("min")
    assert np.std(model.predict(rows) - truth) < 0.15
    ends = np.array([x.min(), x.max()])
    beyond = model.predict({"x": ends + np.array([-100, 100]) * np.ptp(x)})
    assert beyond.tolist() == model.predict({"x": ends}).tolist()


@pytest.mark.parametrize(("direction", "sign"), [("up", 1), ("down", -1)])
def test_monotone_holds_everywhere_against_the_data(data, direction, sign):
    rows = data.assign(y=sign * (data.a + 2 * np.sin(4 * data.a)))
    path = penreg.fit(f"y ~ s(a, monotone='{direction}')", rows, relax=True)
    grid = {"a": np.linspace(-5, 5, 3001)}
    for model in (path.at(path.lambdas[20]), path.at(0.01, gamma=0), path.at(0)):
        assert model.selected
        assert (sign * np.diff(model.predict(grid))).min() > -1e-12


def test_weights_equal_repeated_rows_and_dropped_rows_have_no_say(data):
    counts = np.random.default_rng(3).integers(0, 4, N)
    repeated = penreg.fit("y ~ s(.)", data.loc[data.index.repeat(counts)], tol=1e-9)
    weighted = penreg.fit("y ~ s(.)", data, weights=counts, tol=1e-9)
    with_gaps = data.assign(y=data.y.where(counts > 0))
    dropped = penreg.fit(
        "y ~ s(.)", with_gaps, weights=counts + (counts == 0), missing="drop", tol=1e-9
    )
    for path in (weighted, dropped):
        assert path.coef(0.02).to_numpy() == pytest.approx(repeated.coef(0.02).to_numpy(), abs=1e-6)


def test_gaps_give_nan_or_the_effect_at_the_mean(data):
    rows = data.assign(a=data.a.mask(data.index % 7 == 0))
    assert penreg.fit("y ~ s(.)", data).predict(rows, 0.05).isna().equals(rows.a.isna())
    filled = rows.fillna({"a": rows.a.mean()})
    imputed = penreg.fit("y ~ s(.)", rows, missing="mean").predict(rows, 0.05)
    expected = penreg.fit("y ~ s(.)", filled).predict(filled, 0.05)
    assert imputed.to_numpy() == pytest.approx(expected.to_numpy())


def test_a_whole_factor_does_not_depend_on_its_reference(data):
    other = data.assign(g=pd.Categorical(data.g, ["q", "r", "p"]))
    first, second = (penreg.fit("y ~ s(.)", d, tol=1e-9).predict(d, 0.1) for d in (data, other))
    assert first.to_numpy() == pytest.approx(second.to_numpy(), abs=1e-7)


@pytest.mark.parametrize(
    ("right", "terms"),
    [
        ("s(.)", ["s(a)", "s(b)", "s(c)", "g"]),
        ("s(.) - b - g", ["s(a)", "s(c)"]),
        ("s(. - b) + g", ["s(a)", "s(c)", "g"]),
        ("b + s(.)", ["b", "s(a)", "s(c)", "g"]),
        ("s(.) - s(c) + c", ["s(a)", "s(b)", "g", "c"]),
        ("s(., df=3) - c", ["s(a, df=3)", "s(b, df=3)", "g"]),
        ("s(a, df=4) + s(.) + steps(b)", ["s(a, df=4)", "s(c)", "g", "steps(b)"]),
    ],
)
def test_the_dot_expands_to_each_column_once(data, right, terms):
    assert penreg.fit(f"y ~ {right}", data, lambdas=[0]).at(0).selected == terms


@pytest.mark.parametrize("own", ["ns(a, 3)", "scale(a)", "C(k)", "relevel(g, 'q')"])
def test_the_dot_does_not_repeat_a_column_that_has_a_term_in_another_form(data, own):
    rows = data.assign(k=np.resize([0, 1, 2], N))
    result = penreg.fit(f"y ~ {own} + s(., df=3)", rows, n_lambdas=1).inference()
    assert len(result.by_term()) == len(rows.columns) - 1
    assert own in result.by_term().index
    assert result.to_frame()["estimate"].notna().all()


def test_the_dot_passes_over_and_reports_what_the_plain_dot_does(data):
    rows = data.assign(empty=np.nan, id=[f"row {k}" for k in range(N)], c=np.r_[np.inf, data.c[1:]])
    with pytest.raises(PenregError, match=r"(?s)like an identifier.*y ~ s\(\. - c - id\)"):
        penreg.fit("y ~ s(.)", rows)
    assert "empty (empty)" in str(penreg.fit("y ~ s(. - id - c)", rows).summary())


def test_a_function_of_the_user_named_s_is_still_theirs(data):
    def s(x):
        return x**2

    assert penreg.fit("y ~ s(a)", data).coef(0.01).index.tolist() == ["Intercept", "s(a)"]


@pytest.mark.parametrize(
    "options",
    [
        {"alpha": 0.5},
        {"adaptive": True},
        {"relax": True},
        {"penalty": "mcp"},
        {"group": True},
        {"group": {"both": ["c"]}},
        {"group": True, "penalty": penreg.SparseGroup()},
    ],
    ids=str,
)
def test_other_options_find_the_same_terms_and_survive_storing(data, options, tmp_path):
    path = penreg.fit("y ~ s(a) + s(b) + c + s(g)", data, n_lambdas=30, **options)
    model = path.cv(5).at()
    assert model.selected == ["s(a)", "s(b)", "g"]
    assert path.stability(fits=10, n_features=3).table.index[:3].sort_values().tolist() == [
        "g",
        "s(a)",
        "s(b)",
    ]
    model.save(tmp_path / "model.json")
    for stored in (penreg.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert stored.predict(data).equals(model.predict(data))
        assert str(stored.summary()) == str(model.summary())
    assert pickle.loads(pickle.dumps(path)).coef(0.033).equals(path.coef(0.033))


def test_a_damaged_basis_is_refused_on_loading(data, tmp_path):
    file = tmp_path / "model.json"
    penreg.fit("y ~ s(a)", data).at(0.05).save(file)
    text = json.dumps(json.loads(file.read_text()))
    file.write_text(text.replace('"state": [[13.0', '"state": [[12.0'))
    with pytest.raises(PenregError):
        penreg.load(file)


def test_sizes_count_terms(data):
    path = penreg.fit("y ~ s(.)", data)
    assert path.table["nonzero"].tolist() == [len(path.at(lam).selected) for lam in path.lambdas]
    assert len(path.at(n_features=2).selected) == 2
    assert penreg.fit("y ~ s(.)", data, max_features=3).table["nonzero"].max() == 3
    entered = ", ".join(filter(None, path.summary().to_frame()["entering"])).split(", ")
    assert sorted(entered) == ["g", "s(a)", "s(b)", "s(c)"]


def test_the_path_plot_draws_the_spread_of_each_term(data):
    path = penreg.fit("y ~ s(a) + s(g)", data)
    ax = path.plot_path()
    assert {text.get_text() for text in ax.texts} == {"s(a)", "g"}
    spread = path.predict(data.assign(g="p"), path.lambdas[-1]).std(ddof=0)
    peaks = [line[:, 1].max() for lines in ax.collections for line in lines.get_segments()]
    assert max(peaks) == pytest.approx(spread, rel=1e-6)


def test_dask_frames_and_estimators_give_the_same_fit(data):
    formula = "y ~ s(.) + steps(c)"
    expected = penreg.fit(formula, data, tol=1e-8).predict(data, 0.05).to_numpy()
    lazy = dd.from_pandas(data, npartitions=3)
    assert penreg.fit(formula, lazy, tol=1e-8).predict(lazy, 0.05).to_numpy() == pytest.approx(
        expected, abs=1e-6
    )
    estimator = PenalizedRegressor(formula="s(.) + steps(c)", lam=0.05)
    X = data.drop(columns="y")
    assert estimator.fit(X, data.y).predict(X) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ s(a, monotone='rising')", {}, "'up' or 'down'"),
        ("y ~ s(a, k=5)", {}, "df="),
        ("y ~ s(a, b)", {}, "takes one column"),
        ("y ~ s(a, df=0)", {}, "whole number"),
        ("y ~ s(g, monotone='up')", {}, r"steps\(\)"),
        ("y ~ abs(s(a))", {}, "term of its own"),
        ("g ~ s(a)", {"family": "multinomial"}, "one output"),
        ("y ~ s(a)", {"standardize": False}, "standardize=False"),
        ("y ~ s(a) + b", {"lower": 0}, "monotone"),
        ("y ~ s(a) + b", {"group": {"both": ["a", "b"]}}, "penalty of its own"),
        ("y ~ s(a)", {"penalty_factor": {"s(a)[curve 2]": 3}}, "equal within"),
    ],
)
def test_refusals_name_the_cause(data, formula, options, message):
    with pytest.raises(PenregError, match=message):
        penreg.fit(formula, data, **options)


def test_sample_splitting_is_refused(data):
    with pytest.raises(PenregError, match=r"s\(\) or steps.*Use method='debiased'"):
        penreg.fit("y ~ s(a) + b", data).inference("split")
