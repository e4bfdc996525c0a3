# Writes sandwiches_data.csv and sandwiches.csv. Run in this folder, with clubSandwich and sandwich.
library(clubSandwich)
set.seed(14)
a <- rep(1:8, c(3, 5, 9, 4, 6, 7, 2, 12))
d <- data.frame(a, b = sample(6, 48, TRUE), arm = a %% 2, dose = round(sqrt(a), 2), x = round(rnorm(48), 2))
d$y <- rpois(48, exp(1 + 0.3 * d$x + rnorm(8, 0, 0.4)[a]))
write.csv(d, "sandwiches_data.csv", row.names = FALSE)

cr2 <- function(fit, cluster) {
  V <- vcovCR(fit, cluster, type = "CR2")
  each <- coef_test(fit, V)
  joint <- Wald_test(fit, constrain_zero(2:3), V, test = "HTZ")
  c(each$SE, each$p_Satt, joint$Fstat, joint$df_denom, joint$p_val)
}
counts <- function(formula) glm(formula, poisson, d, control = list(epsilon = 1e-14))
fit <- counts(y ~ arm + x)
errors <- function(V) c(sqrt(diag(V)), rep(NA, 6))
write.csv(data.frame(
  gaussian_clusters = cr2(lm(y ~ arm + x, d), d$a),
  poisson_clusters = cr2(counts(y ~ arm + dose), d$a),
  poisson_rows = cr2(fit, 1:48),
  poisson_within = cr2(fit, d$a),
  hac = errors(sandwich::NeweyWest(fit, lag = 3, prewhite = FALSE)),
  two_way = errors(sandwich::vcovCL(fit, ~ a + b, type = "HC0"))
), "sandwiches.csv", row.names = FALSE)
