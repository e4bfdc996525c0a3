# Rscript mixed.R writes mixed_data.csv and mixed_results.json, with glmmTMB's fits.
library(glmmTMB)
set.seed(16)
n <- 360
d <- data.frame(g = sample(30, n, TRUE, prob = 1:30 + 3), h = sample(8, n, TRUE), row = 1:n)
d$x <- round(rnorm(n), 2)
d$z <- round(rnorm(n), 2)
d$t <- d$g %% 2
d$k <- sample(3, n, TRUE)
d$e <- round(runif(n, 0.5, 2), 2)
d$w <- sample(3, n, TRUE)
d$m <- sample(4:9, n, TRUE)
b <- rnorm(30)
eta <- 0.4 * d$x + 0.3 * d$t + 0.6 * b[d$g] + (0.2 * b + 0.4 * rnorm(30))[d$g] * d$x +
  0.4 * rnorm(30)[d$g] * d$z + 0.4 * rnorm(8)[d$h] + 0.4 * rnorm(90)[3 * d$g - d$k + 1]
d$y <- rnbinom(n, mu = exp(1 + eta) * d$e, size = 4)
d$zeros <- rnbinom(n, mu = exp(2 + eta), size = 6) * rbinom(n, 1, plogis(1 + 0.5 * d$z))
d$s <- rbinom(n, d$m, plogis(eta))
d$v <- round(rgamma(n, 4, 4 / exp(eta)), 4)
d$c <- round(3 * (eta + rnorm(n)), 2)
write.csv(d, "mixed_data.csv", row.names = FALSE)

sets <- list(
  seeded = d, Salamanders = Salamanders, Owls = Owls, epil = MASS::epil,
  grouseticks = lme4::grouseticks, cbpp = lme4::cbpp
)
sets$seeded[c("g", "h", "k", "row")] <- lapply(d[c("g", "h", "k", "row")], factor)
families <- list(
  poisson = poisson, nb2 = nbinom2, nb1 = nbinom1, zi_poisson = poisson, zi_nb2 = nbinom2,
  hurdle_nb2 = truncated_nbinom2, binomial = binomial,
  gamma = Gamma("log"), gaussian = gaussian
)
case <- function(data, formula, family, zero = NULL, dispersion = NULL, trials = NULL,
                 weights = NULL, estimator = NULL) {
  frame <- sets[[data]]
  frame$prior <- if (is.null(weights)) 1 else frame[[weights]]
  own <- if (is.null(trials)) formula else sub("^(\\w+)", sprintf("cbind(\\1, %s - \\1)", trials), formula)
  fit <- glmmTMB(
    as.formula(own), frame, families[[family]], weights = prior, REML = !is.null(estimator),
    ziformula = as.formula(if (is.null(zero)) "~ 0" else zero),
    dispformula = as.formula(if (is.null(dispersion)) "~ 1" else dispersion),
    control = glmmTMBControl(optCtrl = list(iter.max = 1000, eval.max = 1000))
  )
  se <- sqrt(diag(vcov(fit, full = TRUE)))
  first <- as.data.frame(ranef(fit))
  first <- head(first[first$grpvar == first$grpvar[1], ], 3)
  predicted <- predict(fit, se.fit = TRUE, type = "response")
  options <- list(
    family = family, zero = zero, dispersion = dispersion, trials = trials, weights = weights,
    estimator = estimator
  )
  list(
    data = data, formula = formula, options = Filter(Negate(is.null), options),
    loglik = as.numeric(logLik(fit)), mean = I(unname(fixef(fit)$cond)),
    se = I(unname(sqrt(diag(vcov(fit)$cond)))), other_se = I(unname(se[-seq_along(fixef(fit)$cond)])),
    sd = I(unname(unlist(lapply(VarCorr(fit)$cond, attr, "stddev")))),
    modes = first$condval, mode_se = first$condsd,
    predicted = head(unname(predicted$fit), 3), predicted_se = head(unname(predicted$se.fit), 3)
  )
}
results <- list(
  intercept = case("seeded", "y ~ x + t + offset(log(e)) + (1 | g)", "nb2"),
  slope = case("seeded", "y ~ x + t + (1 + x | g)", "nb2"),
  two_slopes = case("seeded", "y ~ x + (1 + x + z | g)", "poisson"),
  independent = case("seeded", "y ~ x + (1 + x || g)", "nb2"),
  nested = case("seeded", "y ~ x + (1 | g / k)", "nb2"),
  crossed = case("seeded", "y ~ x + (1 + x | g) + (1 | h)", "nb2"),
  each_row = case("seeded", "y ~ x + (1 | g) + (1 | row)", "poisson"),
  dispersion = case("seeded", "y ~ x + (1 | g)", "nb2", dispersion = "~ z"),
  weights = case("seeded", "y ~ x + (1 | g)", "poisson", weights = "w"),
  zeros = case("seeded", "zeros ~ x + (1 | g)", "zi_poisson", zero = "~ z"),
  binomial = case("seeded", "s ~ x + (1 + x | g)", "binomial", trials = "m"),
  gaussian = case("seeded", "c ~ x + (1 + x | g) + (1 | h)", "gaussian"),
  reml = case("seeded", "y ~ x + t + (1 | g) + (1 | h)", "nb2", estimator = "reml"),
  reml_gaussian = case("seeded", "c ~ x + t + (1 + x | g)", "gaussian", estimator = "reml"),
  salamanders = case("Salamanders", "count ~ spp + mined + (1 | site)", "nb2"),
  salamanders_zeros = case("Salamanders", "count ~ spp + mined + (1 | site)", "zi_nb2", zero = "~ mined"),
  salamanders_hurdle = case("Salamanders", "count ~ spp + mined + (1 | site)", "hurdle_nb2", zero = "~ mined"),
  salamanders_reml = case("Salamanders", "count ~ mined + (1 | site)", "poisson", estimator = "reml"),
  owls = case("Owls", "SiblingNegotiation ~ FoodTreatment * SexParent + offset(log(BroodSize)) + (1 | Nest)", "nb1"),
  owls_zeros = case("Owls", "SiblingNegotiation ~ FoodTreatment + ArrivalTime + (1 | Nest)", "zi_poisson", zero = "~ 1"),
  epil = case("epil", "y ~ lbase * trt + lage + V4 + (1 | subject)", "nb2"),
  epil_slope = case("epil", "y ~ lbase * trt + lage + period + (period | subject)", "poisson"),
  grouseticks = case("grouseticks", "TICKS ~ factor(YEAR) + cHEIGHT + (1 | BROOD) + (1 | INDEX) + (1 | LOCATION)", "poisson"),
  cbpp = case("cbpp", "incidence ~ factor(period) + (1 | herd)", "binomial", trials = "size"),
  gamma = case("seeded", "v ~ x + (1 | g)", "gamma")
)
writeLines(jsonlite::toJSON(results, auto_unbox = TRUE, digits = I(10), pretty = TRUE), "mixed_results.json")
