# Answers the benchmark's requests with glmnet at its defaults. See __init__.py.
suppressMessages({ library(glmnet); library(jsonlite) })
has_threads <- requireNamespace("doParallel", quietly = TRUE)
if (has_threads) doParallel::registerDoParallel(cores = parallel::detectCores())

families <- list(
  multinomial_grouped = list(family = "multinomial", type.multinomial = "grouped"),
  cox = list(family = "cox", cox.ties = "efron"),
  gamma = list(family = Gamma("log")),
  probit = list(family = binomial("probit"))
)

job <- given <- folds <- fit <- NULL

load_job <- function(request) {
  job <<- request
  read <- function(name) {
    shape <- request$shapes[[name]]
    if (is.null(shape)) return(NULL)
    values <- readBin(file.path(request$folder, name), "double", prod(shape))
    if (length(shape) == 2) dim(values) <- shape
    values
  }
  x <- read("X")
  if (is.null(x)) {
    x <- Matrix::sparseMatrix(i = read("indices"), p = read("indptr"), x = read("data"),
                              dims = request$shape, index1 = FALSE)
  }
  y <- read("y")
  if (request$family == "cox") y <- survival::Surv(y[, 1], y[, 2])
  family <- families[[request$family, exact = TRUE]]
  if (is.null(family)) family <- list(family = request$family)
  list2env(list(x = x, y = y), globalenv())
  options <- list(alpha = request$alpha, weights = read("weights"),
                  lower.limits = read("lower"), upper.limits = read("upper"))
  given <<- c(list(x = quote(x), y = quote(y)), family, Filter(Negate(is.null), options))
  folds <<- read("folds") + 1
  gc()
  list()
}

# x and y go in as global names, as in a user's script: glmnet records its call and reruns it.
run <- function(f, ...) do.call(f, c(given, list(...)), envir = globalenv())

write_solutions <- function(request) {
  chosen <- request$positions[request$positions < length(fit$lambda)] + 1
  beta <- if (is.list(fit$beta)) fit$beta else list(fit$beta)
  a0 <- matrix(if (is.null(fit$a0)) 0 else fit$a0, length(beta), length(fit$lambda))
  values <- sapply(seq_along(beta), function(k) {
    cbind(a0[k, chosen], t(as.matrix(beta[[k]][, chosen, drop = FALSE])))
  })
  writeBin(as.vector(values), file.path(job$folder, "solutions"))
  list(reached = length(fit$lambda), shape = c(length(chosen), job$shape[2] + 1, length(beta)))
}

actions <- list(
  about = function(request) {
    cv.glmnet(matrix(rnorm(500), 100), rnorm(100))  # loads what later calls need
    list(threads = has_threads, version = paste0(
      packageVersion("glmnet"), " on R ", getRversion(),
      if (has_threads) " with doParallel" else " without doParallel, so its folds run in turn"
    ))
  },
  load = load_job,
  grid = function(request) {
    options <- list(nlambda = request$n_lambdas, lambda.min.ratio = request$lambda_min_ratio)
    list(lambdas = do.call(run, c("glmnet", Filter(Negate(is.null), options)))$lambda)
  },
  path = function(request) {
    fit <<- run("glmnet", lambda = request$lambdas, relax = job$relax)
    list()
  },
  cv = function(request) {
    run("cv.glmnet", lambda = request$lambdas, relax = job$relax, foldid = folds,
        parallel = request$threads > 1)
    list()
  },
  solutions = write_solutions
)

input <- file("stdin", "r")
while (length(line <- readLines(input, 1))) {
  request <- fromJSON(line)
  start <- Sys.time()
  answer <- tryCatch({
    setTimeLimit(elapsed = request$limit)
    suppressWarnings(actions[[request$action]](request))
  }, error = function(e) list(error = conditionMessage(e)), finally = setTimeLimit())
  answer$seconds <- as.numeric(Sys.time() - start, units = "secs")
  cat("\n@", toJSON(answer, auto_unbox = TRUE, digits = I(17)), "\n", sep = "")
  flush(stdout())
}
