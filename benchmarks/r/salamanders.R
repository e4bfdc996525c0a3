# The mean seconds of glmmTMB's fit of a zero-inflated mixed model, after a first one.
suppressMessages(library(glmmTMB))
fit <- function() {
  glmmTMB(count ~ spp + mined + (1 | site), Salamanders, nbinom2, ziformula = ~ spp + mined)
}
invisible(fit())
list(seconds = system.time(for (i in seq_len(task$repeats)) fit())[["elapsed"]] / task$repeats)
