# R's fitters, each through its fastest public interface.
#
# A fitter takes a model (family, trials, and the designs mean, dispersion and zero) and start
# values (or NULL), does its one-off work, and returns a function of the response. Parameters go in
# and come out as jaxcount has them: mean, log alpha, then the logit of a zero.

answer <- function(params, se, converged) {
  params <- unname(params)
  finite <- all(is.finite(params))
  list(params = if (finite) params, converged = isTRUE(converged) && finite && all(is.finite(se)))
}

attempt <- function(fit, y) tryCatch(fit(y), error = function(e) answer(NA, NA, FALSE))

by_part <- function(m, params) {
  if (is.null(params)) return(NULL)
  parts <- intersect(c("mean", "dispersion", "zero"), names(m))
  split(params, rep(parts, vapply(m[parts], ncol, 1)))
}

theta_of <- function(start) if (!is.null(start$dispersion)) exp(-start$dispersion)
base_of <- function(m) sub("^(zi|hurdle|truncated)_", "", m$family)
dist_of <- function(m) if (base_of(m) == "nb2") "negbin" else "poisson"
response_of <- function(m, y) if (is.null(m$trials)) y else cbind(y, m$trials - y)

# For fitters of two-part models; a hurdle's coefficients there are the logit of a positive count.
two_part_answer <- function(m, fit, se) {
  zero <- fit$coefficients$zero
  zero <- switch(sub("_.*", "", m$family), zi = zero, hurdle = -zero)
  log_alpha <- if (base_of(m) == "nb2") -log(fit$theta)
  answer(c(fit$coefficients$count, log_alpha, zero), se, all(fit$converged))
}

tmb_model <- function(m, y, start = NULL, ...) {
  base <- base_of(m)
  name <- switch(base, nb2 = "nbinom2", nb1 = "nbinom1", base)
  if (grepl("^(hurdle|truncated)", m$family)) name <- paste0("truncated_", name)
  data <- list(y = response_of(m, y), X = m$mean, Z = m$dispersion)
  if (!is.null(start)) {
    start <- list(beta = start$mean, betadisp = tmb_sign(m) * start$dispersion, betazi = start$zero)
    start <- Filter(length, start)
  }
  glmmTMB::glmmTMB(
    y ~ 0 + X, data = Filter(length, data), start = start,
    family = get(name, asNamespace("glmmTMB"))(),
    dispformula = if (NCOL(m$dispersion) > 1) ~ 0 + Z else ~1,
    ziformula = if (is.null(m$zero)) ~0 else ~1, ...
  )
}

tmb_sign <- function(m) if (base_of(m) == "nb1") 1 else -1

fitters <- list(
  fastglm_nb = function(m, start) {
    fastglm_nb <- fastglm::fastglm_nb
    function(y) {
      fit <- fastglm_nb(m$mean, y, start = start$mean, init.theta = theta_of(start))
      answer(c(fit$coefficients, -log(fit$theta)), fit$se, fit$converged)
    }
  },

  fastglmPure = function(m, start) {
    fastglmPure <- fastglm::fastglmPure
    family <- switch(m$family, gamma = Gamma("log"), inverse_gaussian = inverse.gaussian("log"),
                     get(m$family)())
    weights <- if (is.null(m$trials)) rep(1, nrow(m$mean)) else m$trials
    function(y) {
      fit <- fastglmPure(m$mean, y / weights, family, weights, start = start$mean, method = 2L)
      answer(fit$coefficients, fit$se, fit$converged)
    }
  },

  fastglm_zi = function(m, start) {
    fastglm_zi <- fastglm::fastglm_zi
    X <- m$mean
    function(y) {
      fit <- fastglm_zi(y ~ 0 + X | 1, dist = dist_of(m), init.theta = theta_of(start))
      two_part_answer(m, fit, unlist(fit$se))
    }
  },

  # A hurdle's count part is the truncated model, so one added zero makes this fit that too.
  fastglm_hurdle = function(m, start) {
    fastglm_hurdle <- fastglm::fastglm_hurdle
    truncated <- is.null(m$zero)
    X <- if (truncated) rbind(m$mean, m$mean[1, ]) else m$mean
    function(y) {
      if (truncated) y <- c(y, 0)
      fit <- fastglm_hurdle(y ~ 0 + X | 1, dist = dist_of(m), init.theta = theta_of(start))
      two_part_answer(m, fit, unlist(fit$se))
    }
  },

  pscl = function(m, start) {
    zi <- startsWith(m$family, "zi")
    if (!is.null(start)) {
      zero <- if (zi) start$zero else -start$zero
      start <- list(count = start$mean, zero = zero, theta = theta_of(start))
    }
    fitter <- if (zi) pscl::zeroinfl else pscl::hurdle
    X <- m$mean
    function(y) {
      fit <- fitter(y ~ 0 + X | 1, dist = dist_of(m), start = start)
      two_part_answer(m, fit, diag(fit$vcov))
    }
  },

  glm.nb = function(m, start) {
    glm.nb <- MASS::glm.nb
    X <- m$mean
    function(y) {
      fit <- if (is.null(start)) glm.nb(y ~ 0 + X)
             else glm.nb(y ~ 0 + X, start = start$mean, init.theta = theta_of(start))
      converged <- fit$converged && is.null(fit$th.warn)
      answer(c(coef(fit), -log(fit$theta)), diag(chol2inv(fit$R)), converged)
    }
  },

  # Standard errors come from each part's last QR, which is far cheaper than gamlss's vcov.
  gamlss = function(m, start) {
    suppressMessages(library(gamlss))
    family <- switch(m$family, nb2 = NBI(), nb1 = NBII(), betabinomial = BB())
    control <- gamlss.control(trace = FALSE)
    X <- m$mean
    Z <- m$dispersion
    mu <- if (!is.null(start)) family$mu.linkinv(drop(X %*% start$mean))
    sigma <- if (!is.null(start)) exp(drop(Z %*% start$dispersion))
    function(y) {
      data <- data.frame(y = I(response_of(m, y)), X = I(X), Z = I(Z))
      fit <- gamlss(y ~ 0 + X, ~ 0 + Z, family = family, data = data, control = control,
                    mu.start = mu, sigma.start = sigma)
      variances <- c(diag(chol2inv(qr.R(fit$mu.qr))), diag(chol2inv(qr.R(fit$sigma.qr))))
      answer(c(fit$mu.coefficients, fit$sigma.coefficients), variances, fit$converged)
    }
  },

  # The formulas are processed once; each refit only swaps the response.
  glmmTMB = function(m, start) {
    structure <- tmb_model(m, m$observed, start, doFit = FALSE)
    function(y) {
      structure$data.tmb$yobs <- as.numeric(y)
      fit <- glmmTMB::fitTMB(structure)
      params <- split(fit$fit$par, names(fit$fit$par))
      answer(c(params[["beta"]], tmb_sign(m) * params$betadisp, params$betazi),
             diag(fit$sdr$cov.fixed), fit$fit$convergence == 0)
    }
  }
)
