# Prints the seconds of conquer's lasso path. Arguments: a folder with X, y and lambdas, and tau.
library(conquer)

arguments <- commandArgs(trailingOnly = TRUE)
read <- function(name) {
  file <- file.path(arguments[1], name)
  readBin(file, "double", file.size(file) / 8)
}
y <- read("y")
X <- matrix(read("X"), length(y), byrow = TRUE)
lambdas <- read("lambdas")
tau <- as.numeric(arguments[2])
cat(min(replicate(2, system.time(conquer.reg(X, y, lambdas, tau))[["elapsed"]])))
