# Rscript smooths.R writes smooths_data.csv and smooths_results.json, with mgcv's REML fits.
library(mgcv)
set.seed(26)
n <- 300
d <- data.frame(
  x = round(runif(n), 3), z = round(rnorm(n), 2), day = sample(365, n, TRUE),
  g = factor(sample(c("a", "b"), n, TRUE)), site = factor(sample(25, n, TRUE))
)
eta <- sin(6 * d$x) * (1 + 0.4 * (d$g == "b")) + 0.2 * d$z + 0.3 * cos(2 * pi * d$day / 365)
d$count <- rpois(n, exp(1 + eta))
d$over <- rnbinom(n, mu = exp(1.5 + eta), size = 3)
d$success <- rbinom(n, 1, plogis(1.5 * eta))
d$normal <- round(eta + rnorm(n, sd = exp(0.6 * sin(5 * d$x) - 1)), 3)
d$positive <- round(rgamma(n, 5, 5 / exp(eta)), 4)
d$grouped <- rpois(n, exp(1 + eta + 0.5 * rnorm(25)[d$site]))
write.csv(d, "smooths_data.csv", row.names = FALSE)

new <- data.frame(x = c(-0.2, 0.1, 0.5, 0.9, 1.3), z = c(-1, 0, 1, 2, 4), day = c(1, 90, 200, 300, 365))
new$g <- factor(c("a", "b", "a", "b", "a"))
new$site <- d$site[1]
families <- list(
  poisson = poisson(), nb2 = nb(), binomial = binomial(), gaussian = gaussian(),
  gamma = Gamma("log"), quasipoisson = quasipoisson()
)
case <- function(formula, family, dispersion = "~ 1") {
  own <- gsub('s\\((x|z)([,)])', 's(\\1, bs="cr"\\2', c(formula, dispersion))
  own <- sub(", knots=[0, 365]", "", sub("(1 | site)", 's(site, bs="re")', own, fixed = TRUE), fixed = TRUE)
  fit <- if (dispersion == "~ 1") {
    gam(as.formula(own[1]), families[[family]], d, method = "REML", knots = list(day = c(0, 365)))
  } else {
    gam(lapply(own, as.formula), gaulss(b = 0), d, method = "REML")
  }
  link <- predict(fit, new, se.fit = TRUE, exclude = "s(site)")
  smooths <- summary(fit)$s.table
  smooths <- smooths[rownames(smooths) != "s(site)", , drop = FALSE]
  list(
    formula = formula, family = family, dispersion = dispersion, edf = I(unname(smooths[, 1])),
    p_value = I(unname(smooths[, 4])), link = unname(as.matrix(link$fit)[, 1]),
    se = unname(as.matrix(link$se.fit)[, 1])
  )
}
cases <- list(
  case("count ~ s(x) + s(z)", "poisson"),
  case('count ~ s(x, k=15) + s(day, bs="cc", knots=[0, 365])', "poisson"),
  case("count ~ g + s(x, by=g) + z", "poisson"),
  case("count ~ s(x) + s(x, by=z)", "poisson"),
  case("over ~ s(x) + s(z)", "nb2"),
  case("over ~ s(x) + z", "quasipoisson"),
  case("success ~ s(x) + s(z)", "binomial"),
  case("normal ~ s(x) + s(z)", "gaussian"),
  case("normal ~ s(x) + z", "gaussian", "~ s(x)"),
  case("positive ~ s(x) + z", "gamma"),
  case("grouped ~ s(x) + z + (1 | site)", "poisson")
)
jsonlite::write_json(
  list(new = new, cases = cases), "smooths_results.json", auto_unbox = TRUE, digits = 10, pretty = TRUE
)
