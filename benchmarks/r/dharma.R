# The p-values of DHARMa's tests, with their default settings, for each column of task$Y.
suppressMessages(library(DHARMa))
data <- as.data.frame(task$data)
formula <- as.formula(task$formula)

run_tests <- function(i) {
  data$y <- task$Y[, i]
  fit <- if (grepl("|", task$formula, fixed = TRUE)) {
    lme4::glmer(formula, data, poisson)
  } else if (task$family == "poisson") {
    glm(formula, poisson, data)
  } else {
    do.call(MASS::glm.nb, list(formula, data))
  }
  residuals <- simulateResiduals(fit, seed = i)
  tests <- list(
    uniformity = testUniformity(residuals, plot = FALSE),
    dispersion = testDispersion(residuals, plot = FALSE),
    outliers = testOutliers(residuals, type = "binomial", plot = FALSE),
    zeros = testZeroInflation(residuals, plot = FALSE)
  )
  if (!is.null(data$time)) {
    tests$autocorrelation <- testTemporalAutocorrelation(residuals, data$time, plot = FALSE)
  }
  if (!is.null(data$group)) {
    by_group <- recalculateResiduals(residuals, data$group)
    tests$`grouped uniformity` <- testUniformity(by_group, plot = FALSE)
    tests$`grouped dispersion` <- testDispersion(by_group, plot = FALSE)
  }
  if (task$is_slow) tests$quantiles <- testQuantiles(residuals, data$x, plot = FALSE)
  vapply(tests, function(test) test$p.value, 1)
}

set.seed(1)
# A data set on which R's fit fails has no p-values.
results <- lapply(seq_len(ncol(task$Y)), function(i) {
  tryCatch(suppressMessages(run_tests(i)), error = function(error) c(none = NA_real_))
})
tests <- setdiff(unlist(lapply(results, names)), "none")
list(p_values = sapply(tests, function(test) I(unname(sapply(results, `[`, test))), simplify = FALSE))
