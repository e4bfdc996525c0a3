# The mean seconds of a fit with standard errors by mgcv or glmmTMB, after a first one.
suppressMessages({library(mgcv); library(glmmTMB)})
data <- as.data.frame(task$data)
fit <- switch(task$name,
  series = function() glmmTMB(y ~ z + ar1(0 + factor(time) | one), cbind(data, one = 1), poisson),
  panel = function() glmmTMB(y ~ z + ar1(0 + factor(week) | site), data, nbinom2),
  underdispersed = function() glmmTMB(y ~ x + z, data, compois),
  function() gam(
    y ~ s(x, bs = "cr") + s(z, bs = "cr"), if (task$name == "nb2 smooths") nb() else poisson(), data,
    method = "REML"
  )
)
invisible(fit())
list(seconds = system.time(for (i in seq_len(task$repeats)) fit())[["elapsed"]] / task$repeats)
