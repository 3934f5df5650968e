import lzma
import pickle

import numpy as np
import pandas as pd
import pytest
from saved import pickled

RELEASES = {
    file.name.partition(".")[0]: pickle.loads(lzma.decompress(file.read_bytes()))
    for file in sorted(pickled.FOLDER.glob("*.pickle.xz"))
}
CASES = [(release, *key) for release, stored in RELEASES.items() for key in stored["results"]]


def major(version):
    return int(version.partition(".")[0])


def assert_says(kind, name, result, wanted):
    said = pickled.said_by(kind, name, result)
    assert said.keys() == wanted.keys()
    for key, values in wanted.items():
        # These two are solved for after opening, so they agree to the tolerance of a fit.
        tolerance = 1e-5 if key in ("between", "cv") else 1e-8
        np.testing.assert_allclose(said[key], values, tolerance, tolerance, err_msg=key)


def test_every_kind_of_result_is_stored_for_the_first_release():
    assert {kind for release, kind, _ in CASES if release == "49d4e34"} == set(pickled.SAYS)


@pytest.mark.parametrize(("release", "kind", "name"), CASES)
def test_a_released_pickle_says_what_it_did_and_can_be_pickled_again(release, kind, name):
    if major(pd.__version__) < major(RELEASES[release]["pandas"]):
        pytest.skip("pandas does not open the frames of its later releases")
    content, wanted = RELEASES[release]["results"][kind, name]

    result = pickle.loads(content)

    assert_says(kind, name, result, wanted)
    assert_says(kind, name, pickle.loads(pickle.dumps(result)), wanted)
    if hasattr(result, "summary"):
        assert len(str(result.summary()).splitlines()) > 3
