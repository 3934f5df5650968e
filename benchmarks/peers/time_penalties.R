# Prints the seconds of grpreg's or gglasso's path. The arguments are those of time_penalties.py.
arguments <- as.list(commandArgs(trailingOnly = TRUE))
names(arguments) <- c("folder", "peer", "n", "family", "penalty", "size", "within")
read <- function(name) {
  file <- file.path(arguments$folder, name)
  readBin(file, "double", file.size(file) / 8)
}
y <- read("y")
X <- matrix(read("X"), length(y), byrow = TRUE)
lambdas <- read("lambdas")
group <- rep(seq_len(ncol(X) / as.numeric(arguments$size)), each = as.numeric(arguments$size))
library(arguments$peer, character.only = TRUE)

fits <- list(
  grpreg = function() {
    penalty <- c(lasso = "grLasso", mcp = "grMCP", scad = "grSCAD")[[arguments$penalty]]
    grpreg(X, y, group, penalty, arguments$family, lambda = lambdas,
           gamma = if (penalty == "grSCAD") 3.7 else 3)
  },
  gglasso = function() {
    if (arguments$family == "gaussian") return(gglasso(scale(X), y, group, "ls", lambda = lambdas))
    gglasso(scale(X), 2 * y - 1, group, "logit", lambda = lambdas)
  }
)
cat(system.time(suppressWarnings(fits[[arguments$peer]]()))[["elapsed"]])
