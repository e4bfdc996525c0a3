# Rscript families.R writes families_data.csv and families_results.json, with glmmTMB's fits.
library(glmmTMB)
set.seed(26)
n <- 240
d <- data.frame(g = sample(20, n, TRUE), x = round(rnorm(n), 2), z = round(rnorm(n), 2))
eta <- 0.3 * d$x + 0.3 * rnorm(20)[d$g]
d$under <- rbinom(n, 30, plogis(eta))
d$over <- rnbinom(n, mu = exp(1.5 + eta), size = 4)
d$large <- rnbinom(n, mu = exp(5 + eta), size = 30)
d$zeros <- d$under * rbinom(n, 1, 0.75)
write.csv(d, "families_data.csv", row.names = FALSE)

families <- list(
  com_poisson = compois, zi_com_poisson = compois, hurdle_com_poisson = truncated_compois,
  generalized_poisson = genpois, hurdle_generalized_poisson = truncated_genpois
)
case <- function(formula, family, dispersion = "~ 1") {
  zero <- if (grepl("^(zi|hurdle)_", family)) ~1 else ~0
  fit <- glmmTMB(
    as.formula(formula), d, families[[family]], ziformula = zero, dispformula = as.formula(dispersion)
  )
  stopifnot(fit$sdr$pdHess)
  list(
    formula = formula, family = family, dispersion = dispersion, loglik = c(logLik(fit)),
    params = unname(c(fixef(fit)$cond, fixef(fit)$disp)),
    se = unname(sqrt(c(diag(vcov(fit)$cond), diag(vcov(fit)$disp))))
  )
}
cases <- list(
  case("under ~ x", "com_poisson"),
  case("over ~ x", "com_poisson", "~ z"),
  case("large ~ x", "com_poisson"),
  case("zeros ~ x", "zi_com_poisson"),
  case("under ~ x + (1 | g)", "com_poisson"),
  case("under ~ x", "generalized_poisson"),
  case("over ~ x", "generalized_poisson", "~ z"),
  case("large ~ x", "generalized_poisson"),
  case("zeros ~ x", "hurdle_generalized_poisson")
)
jsonlite::write_json(cases, "families_results.json", auto_unbox = TRUE, digits = 12, pretty = TRUE)
