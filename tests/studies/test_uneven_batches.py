"""A batch whose members have their own weights and clusters, against statsmodels."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from jaxcount.design import from_arrays
from jaxcount.fitting import Specification, fit_dataset


@pytest.mark.parametrize("total_fit_count", [5, 100_000])
@pytest.mark.parametrize("column_count", [1, 2])
def test_each_member_has_its_own_weights_and_clusters(total_fit_count, column_count):
    rng = np.random.default_rng(1)
    X = np.vander(rng.normal(size=60), column_count, increasing=True)
    Y, clusters = rng.poisson(3, (5, 60)), rng.integers(12, size=(5, 60))
    kept = rng.random((5, 60)) < 0.6
    data = replace(from_arrays(Y, {"mean": X}, many=True), weights=kept * 1.0, cluster=clusters)
    spec = Specification.build("poisson", clustered=True, small_sample=False)
    fits = fit_dataset(spec, data, total_fit_count=total_fit_count)
    for i, rows in enumerate(kept):
        options = {"groups": clusters[i, rows], "use_correction": False}
        model = sm.GLM(Y[i, rows], X[rows], sm.families.Poisson())
        expected = model.fit(cov_type="cluster", cov_kwds=options)
        count = len(set(options["groups"]))
        assert_allclose(fits.params.iloc[i], expected.params, atol=1e-6)
        assert_allclose(fits.se.iloc[i], expected.bse * np.sqrt(count / (count - 1)), rtol=1e-5)
        assert fits[i].nobs == rows.sum()
