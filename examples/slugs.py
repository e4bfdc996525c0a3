"""Slugs under 40 tiles in each of two fields (Crawley, The R Book): from six models to one.

The fields seem to differ in their mean. They turn out to differ in how patchy the slugs are.
"""

import jaxcount as jc

slugs = jc.datasets.slugs()
models = {
    "A: Poisson": jc.fit("slugs ~ 1", slugs, family="poisson"),
    "B: Poisson, mean by field": jc.fit("slugs ~ field", slugs, family="poisson"),
    "C: NB": jc.fit("slugs ~ 1", slugs),
    "D: NB, mean by field": jc.fit("slugs ~ field", slugs),
    "E: NB, dispersion by field": jc.fit("slugs ~ 1", slugs, dispersion="~ field"),
    "F: NB, both by field": jc.fit("slugs ~ field", slugs, dispersion="~ field"),
}
A, B, C, D, E, F = models.values()

print(jc.compare(models).round(2))
jc.plot.hierarchy(models).figure.savefig("slugs-hierarchy.png")

print("\nDo the means differ? Only if the counts are taken to be Poisson.")
for pair, small, large in [("A in B", A, B), ("C in D", C, D), ("E in F", E, F)]:
    print(f"  {pair}: p = {jc.lrtest(small, large).p_value:.2g}")

print("\nDo the dispersions differ? Yes.")
for pair, small, large in [("C in E", C, E), ("D in F", D, F)]:
    print(f"  {pair}: p = {jc.lrtest(small, large).p_value:.2g}")

print("\nCould the data have come from the model? Not from B, but from E.")
for name, model in [("B", B), ("E", E)]:
    test = jc.gof(model, 9999, by="field", top=10, seed=1)
    print(f"  {name}: statistic {test.statistic:.2f}, p = {test.p_value:.2g}")

print(f"\n{E.summary()}")
print("\nProfile-likelihood intervals")
print(E.confint(method="profile").round(3))

jc.plot.frequencies(E, by="field").figure.savefig("slugs.png")
jc.plot.rootogram(E, by="field", seed=1).figure.savefig("slugs-rootogram.png")
jc.plot.qq(E, seed=1).figure.savefig("slugs-qq.png")
jc.plot.profile(E).figure.savefig("slugs-profile.png")
jc.plot.bootstrap(jc.bootstrap(E, 9999, seed=1)).figure.savefig("slugs-bootstrap.png")
