# Rscript export_data.R DIRECTORY writes the published data sets of mixed.R, which belong to their
# packages and are not kept here. The tests read them if JAXCOUNT_TEST_DATA names DIRECTORY.
packages <- c(
  Salamanders = "glmmTMB", Owls = "glmmTMB", epil = "MASS", grouseticks = "lme4", cbpp = "lme4"
)
for (name in names(packages)) {
  data(list = name, package = packages[[name]])
  write.csv(get(name), file.path(commandArgs(TRUE), paste0(name, ".csv")), row.names = FALSE)
}
