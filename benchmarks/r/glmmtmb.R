# glmmTMB's maximum of each problem, NA where it has none, and the seconds that each took.
suppressMessages(library(glmmTMB))
families <- list(poisson = poisson, nb2 = nbinom2, binomial = binomial)
maximum <- function(problem) {
  data <- as.data.frame(problem$data)
  for (name in intersect(c("g", "h", "k", "row"), names(data))) data[[name]] <- factor(data[[name]])
  response <- if (problem$family == "binomial") "cbind(y, m - y)" else "y"
  fit <- glmmTMB(as.formula(paste(response, problem$formula)), data, families[[problem$family]])
  # Past a size of 1e6, rounding in its gamma functions can exceed the true maximum.
  if (problem$family == "nb2" && sigma(fit) > 1e6) NA else -fit$fit$objective
}
logliks <- seconds <- numeric(length(task$problems))
for (i in seq_along(logliks)) {
  seconds[i] <- system.time(
    logliks[i] <- tryCatch(maximum(task$problems[[i]]), error = function(e) NA), gcFirst = FALSE
  )[["elapsed"]]
}
list(logliks = logliks, seconds = seconds)
