# Fit each problem with one peer, from the peer's own start values.
load_script("fitters")
solve_one <- function(problem) attempt(fitters[[task$peer]](problem, NULL), problem$y)
list(answers = lapply(task$problems, solve_one))
