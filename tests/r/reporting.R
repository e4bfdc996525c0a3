# Type II tests from car, and marginal means from emmeans. Run from this folder: Rscript reporting.R
suppressMessages({library(car); library(emmeans); library(glmmTMB); library(sandwich)})
set.seed(17)
n <- 150
d <- data.frame(
  a = sample(c("p", "q", "r"), n, TRUE, c(3, 2, 1)), b = sample(c("u", "v"), n, TRUE),
  c = sample(c("k", "l", "m"), n, TRUE), x = round(rnorm(n), 2), flag = rbinom(n, 1, 0.3),
  time = round(runif(n, 1, 3), 2), trials = sample(5:12, n, TRUE), site = rep(1:15, each = 10)
)
eta <- with(d, 0.4 * (a == "q") - 0.3 * (b == "v") * (a == "r") + 0.3 * x + rnorm(15, sd = 0.4)[site])
d$y <- rnbinom(n, size = 4, mu = d$time * exp(1 + eta))
d$z <- d$y * rbinom(n, 1, ifelse(d$b == "u", 0.8, 0.6))
d$s <- rbinom(n, d$trials, plogis(eta))
d$size <- round(rgamma(n, 5, 5 / exp(eta)), 3)
write.csv(d, "reporting_data.csv", row.names = FALSE)

right <- "~ a * b + c + x + flag"
by_glm <- function(left, family, more = "") glm(paste(left, right, more), family, d, control = list(epsilon = 1e-13))
by_tmb <- function(left, more = "", ...) glmmTMB(as.formula(paste(left, right, more)), d, ...)
models <- list(
  poisson = by_glm("y", poisson, "+ offset(log(time))"), quasipoisson = by_glm("y", quasipoisson),
  binomial = by_glm("cbind(s, trials - s)", binomial), gamma = by_glm("size", Gamma("log")),
  gaussian = by_glm("size", gaussian), robust = by_glm("y", poisson),
  zi_nb2 = by_tmb("z", family = nbinom2, ziformula = ~b),
  mixed = by_tmb("y", "+ (1 | site)", family = poisson)
)
out <- list()
for (name in names(models)) {
  m <- models[[name]]
  extra <- if (name == "robust") list(vcov. = sandwich(m))
  test <- switch(name, poisson = , binomial = "LR", robust = "Wald", zi_nb2 = , mixed = "Chisq", "F")
  table <- na.omit(suppressMessages(do.call(Anova, c(list(m, test.statistic = test), extra))))
  found <- list(statistic = table[[grep("Chisq$|^F val", names(table))[1]]], p_value = table[[ncol(table)]])
  # emmeans refers a quasi family to the normal unless told, though summary.glm uses t.
  if (name == "quasipoisson") extra <- list(df = df.residual(m))
  grid <- do.call(emmeans, c(list(m, ~ a | b, type = "response"), extra))
  numbers <- function(x, ...) unname(as.matrix(Filter(is.numeric, as.data.frame(summary(x, ...)))))
  found$means <- numbers(grid)[, -3]
  # The estimate, se, lower, upper and p-value.
  compared <- function(grid, ...) {
    each <- numbers(contrast(grid, ...), infer = TRUE)
    each[, c(1, 2, 4, 5, ncol(each))]
  }
  found$pairwise <- compared(grid, "pairwise")
  found$reference <- compared(grid, "trt.vs.ctrl", adjust = "mvt")
  if (name == "quasipoisson") {
    grid <- emmeans(m, ~ a * c, at = list(x = 1, b = "v"), type = "response", df = df.residual(m))
    for (adjust in c("dunnett", "sidak", "bonferroni", "holm", "fdr", "none")) {
      found[[adjust]] <- compared(emmeans(grid, ~ c * a), "trt.vs.ctrl", adjust = sub("dunnett", "mvt", adjust))
    }
  }
  if (name == "zi_nb2") found$zero <- numbers(emmeans(m, ~b, component = "zi", type = "response"))[, -3]
  if (name == "mixed") found$lr <- drop1(m, test = "Chisq")[c("c", "x", "flag", "a:b"), "LRT"]
  out[[name]] <- found
}
jsonlite::write_json(out, "reporting_results.json", digits = I(8))
