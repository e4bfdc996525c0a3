# Loops of fastglm: a bootstrap of cases, and choosing a family by AIC before a Wald test.
set.seed(1)
fastglm_nb <- fastglm::fastglm_nb
fastglmPure <- fastglm::fastglmPure
n <- task$n
family <- poisson()

cases <- function() {
  rows <- sample.int(n, n, replace = TRUE)
  fastglm_nb(task$X[rows, ], task$y[rows])$se
}

choose <- function() {
  X <- cbind(1, rnorm(n), rnorm(n))
  y <- rnbinom(n, size = 1 / task$alpha, mu = exp(drop(X %*% task$mean)))
  simple <- fastglmPure(X, y, family, method = 2L)
  wide <- fastglm_nb(X, y)
  gain <- sum(dnbinom(y, size = wide$theta, mu = wide$fitted.values, log = TRUE)) -
    sum(dpois(y, simple$fitted.values, log = TRUE))
  stopifnot(is.finite(gain))
  best <- if (gain > 1) wide else simple
  2 * pnorm(-abs(best$coefficients[3] / best$se[3]))
}

replicate <- get(task$work)
for (i in 1:10) replicate()
began <- Sys.time()
for (i in seq_len(task$replicates)) replicate()
list(seconds = as.numeric(Sys.time() - began, units = "secs") / task$replicates)
