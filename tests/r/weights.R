# Reference values for the three kinds of weights. Run from this folder: Rscript weights.R
suppressMessages({library(MASS); library(sandwich); library(survey)})
set.seed(11)
n <- 40
d <- data.frame(x = round(rnorm(n), 3), g = rep(c("a", "b"), n / 2), site = rep(1:10, each = 4))
d$w <- round(exp(rnorm(n, 1)), 2)
d$copies <- sample(1:4, n, replace = TRUE)
d$trials <- sample(5:20, n, replace = TRUE)
d$count <- rnbinom(n, size = 2, mu = exp(1.5 + 0.4 * d$x))
d$successes <- rbinom(n, d$trials, plogis(0.5 * d$x + rnorm(n, sd = 0.5)))
d$size <- round(rgamma(n, 5 * d$w, 5 * d$w / exp(1 + 0.3 * d$x)), 4)
write.csv(d, "weights_data.csv", row.names = FALSE)

tight <- glm.control(1e-14, 200)
models <- list(
  poisson = list(count ~ x + g, poisson()),
  quasipoisson = list(count ~ x + g, quasipoisson()),
  binomial = list(cbind(successes, trials - successes) ~ x + g, binomial()),
  quasibinomial = list(cbind(successes, trials - successes) ~ x + g, quasibinomial()),
  gaussian = list(size ~ x + g, gaussian()),
  gamma = list(size ~ x + g, Gamma("log")),
  inverse_gaussian = list(size ~ x + g, inverse.gaussian("log"))
)
out <- NULL
keep <- function(family, kind, ...) {
  values <- list(...)
  for (name in names(values)) {
    out <<- rbind(out, data.frame(family, kind, name, value = sprintf("%.10g", values[[name]])))
  }
}
se <- function(covariance) sqrt(diag(covariance))
for (family in names(models)) {
  formula <- models[[family]][[1]]
  r_family <- models[[family]][[2]]
  m <- glm(formula, r_family, d, weights = w, control = tight)
  keep(family, "precision",
    params = coef(m), unit_se = se(summary(m)$cov.unscaled), scale = summary(m)$dispersion,
    deviance = deviance(m), null_deviance = m$null.deviance, loglik = logLik(m),
    pearson = residuals(m, "pearson")[1:5], deviance_residuals = residuals(m)[1:5],
    leverage = hatvalues(m)[1:5], cooks = cooks.distance(m)[1:5],
    sandwich = se(sandwich(m)), clustered = se(vcovCL(m, d$site, type = "HC0"))
  )
  m <- glm(formula, r_family, d[rep(1:n, d$copies), ], control = tight)
  keep(family, "frequency", params = coef(m), sandwich = se(sandwich(m)))
  by <- function(ids) {
    suppressWarnings(svyglm(formula, svydesign(ids, weights = ~w, data = d), family = r_family, control = tight))
  }
  keep(family, "sampling", params = coef(by(~1)), se = SE(by(~1)), clustered = SE(by(~site)))
}
m <- glm.nb(count ~ x + g, d, weights = w, control = tight)
keep("nb2", "precision", params = coef(m), se = se(vcov(m)), theta = m$theta, loglik = logLik(m))
m <- lm(size ~ x + g, d, weights = w)
new <- data.frame(x = 1, g = "b")
keep("gaussian", "precision", prediction = c(predict(m, new, interval = "prediction", weights = 4)))
write.csv(out, "weights_results.csv", row.names = FALSE, quote = FALSE)
