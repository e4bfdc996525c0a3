# Rscript estimators.R glmmTMB, and Rscript estimators.R brglm2, write estimators_PACKAGE.csv.
package <- commandArgs(TRUE)
library(package, character.only = TRUE)
set.seed(14)
d <- data.frame(x = round(rnorm(36), 2), g = rep(c("a", "b", "c"), 12), m = 8)
mu <- exp(1.2 + 0.5 * d$x + 0.4 * (d$g == "b"))
d$y <- rnbinom(36, mu = mu, size = 2)
d$z <- rnbinom(36, mu = 2 * mu, size = 5) * rbinom(36, 1, 0.7)
d$s <- rbinom(36, 8, rbeta(36, mu, 4))
d$v <- round(rgamma(36, 3, 3 / mu), 3)
d$split <- as.integer(d$x > 0.2)
d$none <- d$y * (d$g != "c")
write.csv(d, "estimators_data.csv", row.names = FALSE)

rows <- function(name, estimate, se, loglik = NA) data.frame(name, estimate, se, loglik)
reml <- function(name, formula, family, ...) {
  fit <- glmmTMB(formula, d, family, REML = TRUE, ...)
  se <- sqrt(diag(vcov(fit)$cond))
  rows(name, fixef(fit)$cond, se, as.numeric(logLik(fit)))
}
firth <- function(name, formula, family) {
  fit <- glm(formula, family, d, method = "brglmFit", type = "MPL_Jeffreys", epsilon = 1e-11,
             maxit = 5000, slowit = 0.5)
  rows(name, coef(fit), sqrt(diag(vcov(fit))))
}
found <- if (package == "glmmTMB") rbind(
  reml("nb2", y ~ x + g, nbinom2),
  reml("nb2_dispersion", y ~ x + g, nbinom2, dispformula = ~x),
  reml("nb1", y ~ x + g, nbinom1),
  reml("zi_nb2", z ~ x + g, nbinom2, ziformula = ~1),
  reml("gamma", v ~ x + g, Gamma("log")),
  reml("gaussian", v ~ x + g, gaussian)
) else rbind(
  firth("logit", split ~ x + g, binomial),
  firth("probit", cbind(s, m - s) ~ x + g, binomial("probit")),
  firth("cloglog", split ~ x + g, binomial("cloglog")),
  firth("poisson", none ~ x + g, poisson)
)
write.csv(found, paste0("estimators_", package, ".csv"), row.names = FALSE)
