"""A cluster-randomised trial with dropout: type I error and power of three analyses.

Clinics differ in size and in their rate of events. Patients leave early, more often under
treatment, and a tenth give no count at all. An analysis that ignores the clinics finds an effect
far too often.
"""

import numpy as np
from scipy.stats import ttest_ind

import jaxcount as jc

CLINICS, REPLICATES = 30, 300


def trial(ratio):
    def generate(rng):
        clinic = np.repeat(np.arange(CLINICS), 5 + rng.poisson(10, CLINICS))
        treated = clinic % 2
        years = np.minimum(rng.exponential(np.where(treated, 2, 3)), 1)
        rate = 2 * ratio**treated * rng.lognormal(0, 0.3, CLINICS)[clinic]
        events = np.where(rng.random(len(clinic)) < 0.1, np.nan, rng.poisson(rate * years))
        return {"events": events, "treated": treated, "years": years, "clinic": clinic}

    return jc.Scenario.from_function(generate, truth={"treated": np.log(ratio)})


def t_test_of_clinics(data):
    totals = data.dropna().groupby("clinic").sum()
    rates = (totals.events / totals.years).groupby(totals.treated > 0)
    return {"treated": {"p_value": ttest_ind(*(arm for _, arm in rates)).pvalue}}


model = {"formula": "events ~ treated", "family": "poisson", "exposure": "years"}
result = jc.study(
    trial,
    grid={"ratio": [1, 0.7]},
    methods={
        "independent": jc.Method(**model),
        "clustered": jc.Method(**model, cluster="clinic"),
        "t test": jc.Method.from_function(t_test_of_clinics),
    },
    replicates=REPLICATES,
    seed=1,
)
table = result.performance(versus="t test").query("term == 'treated'")
measures = ["bias", "coverage", "rejection", "rejection_difference", "rejection_difference_mcse"]
print(table.set_index(["ratio", "method"])[measures].round(3).to_string())
