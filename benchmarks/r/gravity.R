# The seconds of the second of two three-way PPML fits by fixest, and its coefficients.
suppressMessages(library(fixest))
setFixest_nthreads(1)
data <- as.data.frame(task$data)
seconds <- replicate(2, system.time({
  fit <<- fepois(y ~ x + treaty | i^t + j^t + i^j, data, cluster = ~ i^j, notes = FALSE)
})[["elapsed"]])
list(seconds = seconds[2], params = unname(coef(fit)))
