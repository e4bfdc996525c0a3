# Random formulas and the span of R's model.matrix for each, for tests/design/test_design_against_r.py.
# Run in this folder: Rscript formulas.R [seed] [formulas]
library(splines)
arguments <- as.integer(commandArgs(TRUE))
set.seed(if (length(arguments)) arguments[1] else 1)
count <- if (length(arguments) > 1) arguments[2] else 300

fitted <- 90
n <- fitted + 20
data <- data.frame(
  x = round(runif(n, 0, 9), 2), z = round(rnorm(n), 2), t = round(rexp(n) + 0.1, 2),
  ties = pmax(0, round(rnorm(n, 1, 3))), k = sample(c(2, 5, 10), n, TRUE), b = runif(n) < 0.5,
  g = sample(c("a", "b", "c"), n, TRUE), h = sample(c("u", "v"), n, TRUE)
)
old <- seq_len(fitted)
data$h[old][data$g[old] == "c"] <- "u"  # an empty cell, which only new rows have
data$t[n] <- 12                         # past the ends of a spline
data$x[1:2] <- c(0, 9)
write.csv(data, "formulas_data.csv", row.names = FALSE)

plain <- c("x", "z", "t", "b", "g", "h", "g", "h", "b", "factor(k)")
transforms <- c(
  "log(t)", "I(x^2)", "I(z > 0)", "I(x > 3 & x < 6)", "I(x < 2 | z > 0)", "I(!b)", "I(b * z)",
  "I((x > 3) * (z > 0))", "I(g %in% c('a', 'c'))", "ifelse(b & z > 0, x, 1)", "pmin(x, 4)",
  "poly(x, 2)", "poly(t, 2, raw=T)", "bs(t, df=4)", "bs(ties, df=6, degree=2)", "scale(z)",
  "bs(x, knots=c(3, 6), degree=1)", "ns(t, df=3)", "ns(z, 2)", "ns(ties, df=4)",
  "ns(x, knots=4, Boundary.knots=c(1, 8))", "scale(x, center=F)", "as.factor(k)",
  "cut(x, c(-Inf, 3, 6, Inf))", "cut(x, c(0, 4.5, 9), include.lowest=TRUE)",
  "cut(k, c(2, 5, 11), right=FALSE)", "relevel(factor(k), ref='5')", "relevel(factor(g), 'b')",
  "as.numeric(k)", "as.numeric(b)", "as.numeric(factor(k))", "as.integer(x)", "as.character(k)"
)
variable <- function() sample(if (runif(1) < 0.65) plain else transforms, 1)
piece <- function(depth) {
  if (depth == 0 || runif(1) < 0.25) return(variable())
  if (runif(1) < 0.1) return(sprintf("(%s + %s + %s)^2", variable(), variable(), variable()))
  operator <- sample(c(" + ", ":", " * ", "/", " %in% ", " - "), 1, prob = c(3, 4, 2, 1.5, 1.5, 0.7))
  text <- paste0(piece(depth - 1), operator, piece(depth - 1))
  if (runif(1) < 0.5) paste0("(", text, ")") else text
}
right_side <- function() {
  text <- paste(replicate(sample(2, 1), piece(sample(2, 1))), collapse = " + ")
  sprintf(sample(c("%s", "0 + %s", "%s - 1"), 1, prob = c(4, 1, 1)), text)
}

# The rank, and one number that changes with the span: u'Pv, where P projects on the columns.
span <- function(X) {
  rows <- seq_len(nrow(X))
  decomposed <- qr(X, tol = 1e-9)
  c(decomposed$rank, signif(sum(sin(rows) * qr.fitted(decomposed, cos(rows^2))), 9))
}

results <- list()
while (length(results) < count) {
  text <- right_side()
  frame <- model.frame(as.formula(paste("~", text)), data[old, ]) |> suppressWarnings()
  X <- model.matrix(terms(frame), frame)
  if (ncol(X) == 0 || ncol(X) > 40) next
  levels <- .getXlevels(terms(frame), frame)
  new <- model.frame(terms(frame), data[-old, ], xlev = levels) |> suppressWarnings()
  results[[text]] <- c(span(X), span(rbind(X, model.matrix(terms(frame), new))))
}
table <- data.frame(names(results), do.call(rbind, unname(results)))
names(table) <- c("formula", "rank", "probe", "rank_with_new", "probe_with_new")
write.csv(table, "formulas.csv", row.names = FALSE)
