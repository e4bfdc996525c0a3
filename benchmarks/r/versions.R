# The versions of R and of the peers that are installed.
peers <- c("fastglm", "MASS", "gamlss", "glmmTMB", "pscl", "DHARMa")
peers <- Filter(function(name) nzchar(system.file(package = name)), peers)
versions <- vapply(peers, function(name) paste(name, packageVersion(name)), "", USE.NAMES = FALSE)
list(versions = I(c(paste("R", getRversion()), versions)))
