"""A confounder that is a factor's reference level, against statsmodels on that level's dummy."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import special

import penreg


def confounded_by_site(site, seed=0, n=600, p=200):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(n, p))).add_prefix("x")
    codes = rng.integers(20, size=n)
    data["site"] = [f"s{code:02}" for code in codes]
    data["t"] = rng.normal(size=n) + 3 * (codes == site)
    eta = 0.3 * data["t"] - 4 * (codes == site)
    responses = {"gaussian": eta + rng.normal(size=n)}
    responses["binomial"] = rng.binomial(1, special.expit(eta))
    return data, responses


@pytest.mark.parametrize("site", [0, 1])
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize("method", ["double", "debiased"])
def test_it_is_adjusted_for_as_any_other_level_is(method, family, site):
    data, responses = confounded_by_site(site)
    data["y"] = responses[family]
    model = smf.ols if family == "gaussian" else smf.logit
    oracle = model(f"y ~ t + I(site == 's{site:02}')", data).fit(disp=False)

    found = penreg.fit("y ~ .", data, family=family).inference(method, terms="t").to_frame()

    assert found.loc["t", "estimate"] == pytest.approx(oracle.params["t"], abs=oracle.bse["t"])


def test_double_selection_names_it_and_fits_beside_its_dummy():
    data, responses = confounded_by_site(0)
    data["y"] = responses["gaussian"]

    result = penreg.fit("y ~ .", data).inference("double", terms="t", cov="model")

    assert result.selected[-1] == "site[s00]"
    assert "References:    'site[s00]'" in str(result)
    dummies = [
        f"I(site == '{name[-4:-1]}')" if "site" in name else name for name in result.selected
    ]
    expected = smf.ols(f"y ~ t + {' + '.join(dummies)}", data).fit()
    row = result.to_frame().loc["t"]
    assert [row["estimate"], row["se"]] == pytest.approx([expected.params["t"], expected.bse["t"]])


def test_a_reference_that_does_not_matter_is_left_out():
    data, responses = confounded_by_site(1)

    result = penreg.fit("y ~ .", data.assign(y=responses["gaussian"])).inference(
        "double", terms="t"
    )

    assert result.selected == ["site[T.s01]"]
