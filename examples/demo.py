"""Fit the slugs data with a dispersion for each field, bootstrap the fit, and test it."""

import jaxcount as jc

slugs = jc.datasets.slugs()
patchy = jc.fit("slugs ~ 1", slugs, family="nb2", dispersion="~ field")
print(patchy.summary())

refits = jc.bootstrap(patchy, 10_000, seed=1)
print(f"\n95% intervals from {len(refits):,} parametric-bootstrap refits")
print(refits.confint().round(3))
print("\nRefits at the boundary, alpha = 0, are kept:", (refits.status == "boundary").sum())

print()
print(jc.gof(patchy, 10_000, by="field", top=10, seed=1))
