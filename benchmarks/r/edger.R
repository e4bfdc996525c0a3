# edgeR's quasi-likelihood test of the design's last column, timed once it is warm.
suppressMessages(library(edgeR))
test <- function(counts) {
  genes <- DGEList(counts, lib.size = 1e6 * task$depth)
  fit <- glmQLFit(estimateDisp(genes, task$design), task$design)
  glmQLFTest(fit)$table$PValue
}
invisible(test(task$counts[1:200, ]))
seconds <- system.time(p_values <- test(task$counts))[["elapsed"]]
list(p_values = p_values, seconds = seconds)
