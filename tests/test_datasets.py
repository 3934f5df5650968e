"""The data sets give their published figures."""

import pytest

import penreg


def test_pbc_gives_the_mayo_model():
    # Therneau and Grambsch's five variables; the values are those of R's coxph on survival::pbc.
    pbc = penreg.datasets.pbc()
    pbc["edema"] = pbc["edema"].map({"none": 0, "slight": 0.5, "severe": 1})
    terms = "age + edema + log(bilirubin) + log(prothrombin) + log(albumin)"
    path = penreg.fit(f"Surv(days, status == 'death') ~ {terms}", pbc, missing="drop")

    assert pbc.shape == (418, 20)
    assert path.coef(0).tolist() == pytest.approx(
        [0.03961, 0.89631, 0.86355, 2.38684, -2.50692], rel=1e-3
    )


def test_doctor_visits_are_those_that_statsmodels_has_by_year():
    from statsmodels.datasets import randhie

    people = penreg.datasets.doctor_visits()

    assert people.shape == (5912, 12)
    assert people["visits"].sum() == randhie.load_pandas().data["mdvis"].sum()


def test_castle_is_a_whole_panel_in_which_21_states_pass_the_law():
    castle = penreg.datasets.castle()

    assert castle.shape == (550, 15)
    assert (castle.groupby("state")["year"].nunique() == 11).all()
    assert castle.query("law == 1")["state"].nunique() == 21
