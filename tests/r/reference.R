# Writes data.csv and results.json beside this script, for tests/reference/test_against_r.py.
#
#     Rscript tests/r/reference.R
#
# Every result is in jaxcount's terms: parts in the order mean, dispersion, zero, and the
# dispersion as log alpha. `call` holds the arguments of jaxcount.fit for the same model.
suppressPackageStartupMessages({
  library(MASS)
  library(gamlss)
  library(glmmTMB)
  library(sandwich)
})
here <- dirname(sub("--file=", "", grep("^--file=", commandArgs(), value = TRUE)))

# Data ------------------------------------------------------------------------------------------

set.seed(1)
n <- 300
d <- data.frame(
  x = round(runif(n, -1.5, 1.5), 3), z = round(rnorm(n), 3), w = round(rnorm(n), 3),
  g = sample(c("a", "b", "c"), n, TRUE), t = round(runif(n, 0.5, 2), 2),
  site = sample(25, n, TRUE), trials = sample(5:30, n, TRUE)
)
eta <- 0.4 * d$x + c(a = 0, b = 0.3, c = -0.3)[d$g]
mu <- d$t * exp(1.3 + eta)
alpha <- exp(-0.7 + 0.5 * d$z)
quantiles <- list(
  poisson = function(u) qpois(u, mu),
  nb2 = function(u) qnbinom(u, size = 1 / alpha, mu = mu),
  nb1 = function(u) qnbinom(u, size = mu / (4 * alpha), mu = mu)
)
p0 <- list(poisson = exp(-mu), nb2 = (1 + alpha * mu)^(-1 / alpha),
           nb1 = (1 + 4 * alpha)^(-mu / (4 * alpha)))
kept <- function() runif(n) > plogis(-0.9 + 0.8 * d$w)
for (name in names(quantiles)) {
  q <- quantiles[[name]]
  d[[name]] <- q(runif(n))
  d[[paste0("zi_", name)]] <- kept() * q(runif(n))
  d[[paste0("hurdle_", name)]] <- kept() * q(runif(n, p0[[name]]))
  d[[paste0("truncated_", name)]] <- q(runif(n, p0[[name]]))
}
p <- plogis(-0.6 + eta)
m <- exp(1 + eta)
d$binomial <- rbinom(n, d$trials, p)
d$betabinomial <- rbinom(n, d$trials, rbeta(n, 4 * p / alpha, 4 * (1 - p) / alpha))
d$gaussian <- signif(rnorm(n, 1 + eta, sqrt(alpha)), 5)
d$gamma <- signif(rgamma(n, shape = 2 / alpha, scale = m * alpha / 2), 5)
d$inverse_gaussian <- signif(rIG(n, 2 / sqrt(1.6 - eta), sqrt(alpha / 5)), 5)
write.csv(d, file.path(here, "data.csv"), row.names = FALSE, quote = FALSE)

# Fitters ---------------------------------------------------------------------------------------

r_formula <- function(call) {
  formula <- as.formula(call$formula)
  if (!is.null(call$trials)) formula <- update(formula, cbind(., trials - .) ~ .)
  if (!is.null(call$exposure)) formula <- update(formula, . ~ . + offset(log(t)))
  formula
}
model <- function(family, response = family, ...) {
  list(formula = paste(response, "~ x + g"), family = family, ...)
}
first_means <- function(means, call) head(means * if (is.null(call$trials)) 1 else d$trials, 8)

# `factor` turns glmmTMB's dispersion predictor into log alpha.
by_tmb <- function(call, family, factor = 1) {
  part <- function(formula, default) if (is.null(formula)) default else as.formula(formula)
  start <- list(beta = c(0.4, 0, 0, 0))
  fit <- glmmTMB(r_formula(call), d, family, dispformula = part(call$dispersion, ~1),
                 ziformula = part(call$zero, ~0), start = start)
  par <- fit$fit$par
  for (i in 1:3) par <- par - solve(fit$obj$he(par), drop(fit$obj$gr(par)))
  stopifnot(max(abs(fit$obj$gr(par))) < 1e-8)
  order <- order(match(names(par), c("beta", "betadisp", "betazi")))
  scale <- ifelse(names(par) == "betadisp", factor, 1)
  cov <- (solve(fit$obj$he(par)) * outer(scale, scale))[order, order]
  list(call = call, loglik = -c(fit$obj$fn(par)), params = (scale * par)[order],
       se = sqrt(diag(cov)), cov = cov,
       mean = first_means(predict(fit, type = "response", newparams = par), call))
}

tight <- glm.control(epsilon = 1e-14, maxit = 200)
from_glm <- function(call, fit) {
  list(call = call, loglik = c(logLik(fit)), params = coef(fit), se = sqrt(diag(vcov(fit))),
       mean = first_means(fitted(fit), call), p_value = coef(summary(fit))[, 4],
       scale = summary(fit)$dispersion, aic = AIC(fit), bic = BIC(fit),
       deviance = deviance(fit), null_deviance = fit$null.deviance)
}
fit_glm <- function(call, family, ...) glm(r_formula(call), family, d, control = tight, ...)
by_glm <- function(call, family, ...) from_glm(call, fit_glm(call, family, ...))
with_rows <- function(call, fit) {
  c(from_glm(call, fit), list(
    leverage = hatvalues(fit), cooks_distance = cooks.distance(fit),
    pearson_residuals = residuals(fit, "pearson"), deviance_residuals = residuals(fit, "deviance")
  ))
}

# Observed information --------------------------------------------------------------------------

counts <- function(family, ...) model(family, exposure = "t", ...)
observed <- list()
for (prefix in c("", "zi_", "hurdle_", "truncated_")) {
  for (name in c("poisson", "nb2", "nb1")) {
    call <- counts(paste0(prefix, name))
    if (name != "poisson") call$dispersion <- "~ z"
    if (prefix %in% c("zi_", "hurdle_")) call$zero <- "~ w"
    family <- paste0(if (prefix %in% c("hurdle_", "truncated_")) "truncated_",
                     sub("nb", "nbinom", name))
    observed[[call$family]] <- by_tmb(call, get(family)(), if (name == "nb2") -1 else 1)
  }
}
varying <- function(family, ...) model(family, dispersion = "~ z", ...)
observed$nb2_sqrt <- by_tmb(model("nb2", link = "sqrt"), nbinom2("sqrt"), -1)
observed$binomial_probit <- by_tmb(model("binomial", trials = "trials", link = "probit"),
                                   binomial("probit"))
observed$betabinomial <- by_tmb(varying("betabinomial", trials = "trials"), betabinomial(), -1)
observed$gaussian <- by_tmb(varying("gaussian"), gaussian(), 2)
observed$gamma <- by_tmb(varying("gamma"), Gamma("log"), -1)
observed$gamma_inverse <- by_tmb(varying("gamma", link = "inverse"), Gamma("inverse"), -1)

# glmmTMB has no inverse Gaussian. gamlss's sigma is the square root of alpha.
fit <- gamlss(inverse_gaussian ~ x + g, ~z, family = IG, data = d, c.crit = 1e-12, n.cyc = 200,
              i.control = glim.control(cc = 1e-12), trace = FALSE)
scale <- c(1, 1, 1, 1, 2, 2)
observed$inverse_gaussian <- list(
  call = varying("inverse_gaussian"), loglik = c(logLik(fit)),
  params = scale * c(coef(fit), coef(fit, "sigma")), se = scale * sqrt(diag(vcov(fit))),
  mean = head(fitted(fit), 8)
)

# With the canonical link glm's information is the observed one, and alpha is deviance / n.
call <- model("inverse_gaussian", link = "inverse_squared")
fit <- fit_glm(call, inverse.gaussian(), start = c(0.4, 0, 0, 0))
observed$inverse_gaussian_inverse_squared <- list(
  call = call, loglik = c(logLik(fit)), params = c(coef(fit), log(deviance(fit) / n)),
  se = sqrt(c(diag(vcov(fit, dispersion = deviance(fit) / n)), 2 / n)), mean = head(fitted(fit), 8)
)

# Expected information: glm and glm.nb ----------------------------------------------------------

poisson_fit <- fit_glm(counts("poisson"), poisson)
expected <- list(poisson = with_rows(counts("poisson"), poisson_fit))
for (link in c("identity", "sqrt")) {
  call <- model("poisson", link = link)
  expected[[paste0("poisson_", link)]] <- by_glm(call, poisson(link), start = c(3, 0, 0, 0))
}
for (link in c("logit", "probit", "cauchit", "cloglog", "log")) {
  call <- model("binomial", trials = "trials", link = link)
  fit <- fit_glm(call, binomial(link), start = c(-1, 0, 0, 0))
  expected[[paste0("binomial_", link)]] <- (if (link == "logit") with_rows else from_glm)(call, fit)
}
with_theta <- function(result, fit) c(result, list(theta = fit$theta, theta_se = fit$SE.theta))
nb_control <- glm.control(epsilon = 1e-12, maxit = 200)
fit <- glm.nb(nb2 ~ x + g + offset(log(t)), d, control = nb_control)
expected$nb2 <- with_theta(with_rows(counts("nb2"), fit), fit)
fit <- glm.nb(nb2 ~ x + g, d, control = nb_control, link = identity, start = c(3, 0, 0, 0))
expected$nb2_identity <- with_theta(from_glm(model("nb2", link = "identity"), fit), fit)

quasi <- list(
  quasipoisson = by_glm(counts("quasipoisson", "nb1"), quasipoisson),
  quasibinomial = by_glm(model("quasibinomial", "betabinomial", trials = "trials"), quasibinomial)
)
robust <- list(
  plain = vcovHC(poisson_fit, type = "HC0"),
  clustered = vcovCL(poisson_fit, cluster = d$site, type = "HC0", cadjust = TRUE)
)

packages <- c("MASS", "gamlss", "glmmTMB", "sandwich")
versions <- c(R = format(getRversion()), sapply(packages, function(p) format(packageVersion(p))))
jsonlite::write_json(
  list(versions = as.list(versions), observed = observed, expected = expected, quasi = quasi,
       robust = robust),
  file.path(here, "results.json"), auto_unbox = TRUE, digits = I(12), na = "null", pretty = TRUE
)
