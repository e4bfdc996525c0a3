# Rscript real_data.R writes real_data_results.json, with glmmTMB's and mgcv's fits to real data.
# It also writes seatbelts.csv: road casualties in Great Britain, 1969-84, from R's datasets package
# (Harvey and Durbin, 1986, Journal of the Royal Statistical Society A 149, 187-227).
library(glmmTMB)
library(mgcv)
seatbelts <- data.frame(Seatbelts)[c("DriversKilled", "VanKilled", "kms", "PetrolPrice", "law")]
seatbelts <- cbind(seatbelts, time = 1:192, month = 1:12, series = 1)
seatbelts$PetrolPrice <- round(seatbelts$PetrolPrice, 6)
write.csv(seatbelts, "seatbelts.csv", row.names = FALSE)
sets <- list(seatbelts = seatbelts, Salamanders = Salamanders, Owls = Owls, epil = MASS::epil)

fit_mixed <- function(data, formula, family, zero = NULL, estimator = NULL) {
  families <- list(
    poisson = poisson, nb2 = nbinom2, zi_poisson = poisson, zi_nb2 = nbinom2,
    com_poisson = compois, generalized_poisson = genpois
  )
  fit <- glmmTMB(
    as.formula(formula), sets[[data]], families[[family]], REML = !is.null(estimator),
    ziformula = as.formula(if (is.null(zero)) "~ 0" else zero)
  )
  list(
    data = data, formula = formula,
    options = Filter(Negate(is.null), list(family = family, zero = zero, estimator = estimator)),
    loglik = as.numeric(logLik(fit)), mean = unname(fixef(fit)$cond),
    se = unname(sqrt(diag(vcov(fit)$cond))), fitted = head(unname(fitted(fit)), 5)
  )
}
fit_smooths <- function(data, formula, family) {
  own <- gsub('s\\((\\w+)\\)', 's(\\1, bs="cr")', sub(", knots=[0, 12]", "", formula, fixed = TRUE))
  fit <- gam(
    as.formula(own), if (family == "nb2") nb() else poisson(), sets[[data]],
    method = "REML", knots = list(month = c(0, 12))
  )
  list(
    data = data, formula = formula, family = family, edf = I(unname(summary(fit)$edf)),
    fitted = unname(fitted(fit))[seq(1, 192, 10)]
  )
}
serial <- "ar1(0 + factor(time) | series)"
owls <- "SiblingNegotiation ~ FoodTreatment + ArrivalTime + offset(log(BroodSize)) + (1 | Nest)"
results <- list(
  mixed = list(
    ar1 = fit_mixed("seatbelts", paste("DriversKilled ~ law + PetrolPrice +", serial), "poisson"),
    ar1_nb2 = fit_mixed("seatbelts", paste("DriversKilled ~ law + factor(month) +", serial), "nb2"),
    ar1_crossed = fit_mixed("seatbelts", paste("DriversKilled ~ law + (1 | month) +", serial), "poisson"),
    ar1_reml = fit_mixed("seatbelts", paste("DriversKilled ~ law +", serial), "poisson", estimator = "reml"),
    ar1_panel = fit_mixed("epil", "y ~ lbase + trt + ar1(0 + factor(period) | subject)", "poisson"),
    ar1_nested = fit_mixed("epil", "y ~ lbase + trt + (1 | subject) + ar1(0 + factor(period) | subject)", "poisson"),
    zero_effects = fit_mixed("Owls", owls, "zi_poisson", zero = "~ FoodTreatment + (1 | Nest)"),
    com_poisson = fit_mixed("Salamanders", "count ~ mined + cover", "com_poisson"),
    generalized_poisson = fit_mixed("Salamanders", "count ~ spp + mined", "generalized_poisson")
  ),
  smooths = list(
    seasons = fit_smooths("seatbelts", 'DriversKilled ~ law + s(time) + s(month, bs="cc", knots=[0, 12])', "poisson"),
    seasons_nb2 = fit_smooths("seatbelts", 'DriversKilled ~ law + s(time) + s(month, bs="cc", knots=[0, 12])', "nb2"),
    owls = fit_smooths("Owls", "SiblingNegotiation ~ FoodTreatment + s(ArrivalTime)", "nb2"),
    salamanders = fit_smooths("Salamanders", "count ~ mined + s(DOY) + s(Wtemp)", "poisson")
  )
)
jsonlite::write_json(results, "real_data_results.json", auto_unbox = TRUE, digits = I(10), pretty = TRUE)
