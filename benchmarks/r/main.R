# Usage: Rscript main.R HOME SCRIPT FOLDER
# Reads `task` from FOLDER, runs HOME/SCRIPT.R, and writes that script's last value back.
options(warn = -1)
args <- commandArgs(trailingOnly = TRUE)
load_script <- function(name) source(file.path(args[1], paste0(name, ".R")))$value

# Arrays are stored end to end as doubles, in the order of their placeholders.
restore <- function(node, arrays) {
  if (!is.list(node)) return(node)
  if (!identical(names(node), "shape")) return(lapply(node, restore, arrays))
  shape <- unlist(node$shape)
  values <- readBin(arrays, "double", prod(shape))
  if (length(shape) > 1) dim(values) <- shape
  values
}

peak_megabytes <- function() {
  if (!file.exists("/proc/self/status")) return(NA)
  line <- grep("VmHWM", readLines("/proc/self/status"), value = TRUE)
  as.numeric(gsub("\\D", "", line))[1] / 1024
}

arrays <- file(file.path(args[3], "arrays"), "rb")
task <- restore(jsonlite::read_json(file.path(args[3], "task.json")), arrays)
close(arrays)
result <- c(load_script(args[2]), megabytes = peak_megabytes())
jsonlite::write_json(result, file.path(args[3], "result.json"),
                     auto_unbox = TRUE, digits = NA, null = "null", na = "null")
