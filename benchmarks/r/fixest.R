# The seconds of the faster of two NB2 fits by fixest, with their table, and the log-likelihood.
suppressMessages(library(fixest))
setFixest_nthreads(1)
data <- as.data.frame(task$data)
seconds <- replicate(2, system.time({
  fit <<- fenegbin(y ~ a + b + c | g, data, vcov = "iid", fixef.rm = "infinite_coef", notes = FALSE)
  coeftable(fit)
})[["elapsed"]])
list(seconds = min(seconds), loglik = as.numeric(logLik(fit)))
