# Time one R peer on one case.
load_script("fitters")
package <- if (task$peer == "glm.nb") "MASS" else sub("[_ ].*|Pure", "", task$peer)
loadNamespace(package)
set.seed(1)
now <- function() as.numeric(Sys.time())
truth <- by_part(task, task$start)

# Call `replicate` until both the budget and the count are reached.
clock <- function(replicate, budget = 0, count = 1) {
  done <- failed <- 0
  began <- now()
  while (done < count || now() - began < budget) {
    last <- replicate()
    failed <- failed + !last$converged
    done <- done + 1
  }
  list(seconds = (now() - began) / done, replicates = done, failed = failed, last = last)
}

sampler <- function() {
  if (!is.null(task$stored)) {
    i <- -1
    return(function() task$stored[, (i <<- i + 1) %% ncol(task$stored) + 1])
  }
  mu <- exp(drop(task$mean %*% truth$mean))
  if (task$family == "poisson") return(function() rpois(length(mu), mu))
  size <- exp(-drop(task$dispersion %*% truth$dispersion))
  function() rnbinom(length(mu), size = size, mu = mu)
}

# Each way of working is a function of the start values that returns a function for one replicate.
refits <- function(start) {
  fit <- fitters[[task$peer]](task, start)
  draw <- sampler()
  function(y = draw()) attempt(fit, y)
}

study <- function(start) {
  n <- nrow(task$mean)
  fastglmPure <- fastglm::fastglmPure
  family <- poisson()
  function() {
    X <- cbind(1, rnorm(n), rnorm(n))
    y <- rnbinom(n, size = theta_of(truth), mu = exp(drop(X %*% truth$mean)))
    first <- fastglmPure(X, y, family, start = truth$mean, method = 2L)
    second <- attempt(fitters$fastglm_nb(list(mean = X), start), y)
    list(converged = first$converged && second$converged)
  }
}

profile <- function(start) {
  fit <- tmb_model(task, task$observed)
  function() {
    limits <- confint(fit, parm = seq_along(fit$fit$par), method = sub(".* ", "", task$peer))
    limits <- unname(limits[, 1:2])
    list(limits = limits[seq_len(ncol(task$mean)), ], converged = !anyNA(limits))
  }
}

prepare <- switch(task$work, study = study, profile = profile, refits)
replicate <- NULL  # made on the cold clock
cold <- clock(function() (replicate <<- prepare(NULL))())
tuning_began <- now()
if (!is.null(truth) && task$work != "profile") {
  # A warm start does not always pay (fastglm_nb then runs a pilot fit), so try both ways.
  ways <- list(replicate, prepare(truth))
  for (way in ways) clock(way, count = 3)
  pilot <- function(way) clock(way, budget = task$budget / 10, count = 3)$seconds
  replicate <- ways[[which.min(vapply(ways, pilot, 1))]]
}
tuning <- now() - tuning_began
result <- if (task$work == "fresh") clock(replicate, count = task$draws) else
  clock(replicate, task$budget)

if (task$work == "fit") result$params <- list(result$last$params)
if (!is.null(task$checked)) {
  result$params <- lapply(asplit(task$checked, 2), function(y) replicate(as.numeric(y))$params)
}
result$limits <- result$last$limits
result$last <- NULL
c(result, cold = cold$seconds, tuning = tuning)
