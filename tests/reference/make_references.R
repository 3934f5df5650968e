# Writes glmnet/MODEL.json for each model below. Run from this folder, after make_data.R.
suppressMessages({ library(glmnet); library(survival); library(jsonlite) })
stopifnot(packageVersion("glmnet") >= "5.0")

tweedie_log <- function(power) {
  family <- poisson()
  family$family <- "Tweedie"
  family$variance <- function(mu) mu^power
  family$dev.resids <- function(y, mu, wt) {
    2 * wt * (y^(2 - power) / ((1 - power) * (2 - power)) -
      y * mu^(1 - power) / (1 - power) + mu^(2 - power) / (2 - power))
  }
  family$aic <- function(...) NA
  family
}

# On a skewed response glmnet's steps overshoot, and it stops early. Doubling both functions
# halves the steps, and leaves the deviance and its gradient as they are.
damped_gamma <- function() {
  family <- Gamma("log")
  family$mu.eta <- function(eta) 2 * exp(eta)
  family$variance <- function(mu) 2 * mu^2
  family
}

# The arguments of glmnet for each family name that tests/oracle.py knows.
families <- list(
  gaussian = list(family = "gaussian"),
  binomial = list(family = "binomial"),
  poisson = list(family = "poisson"),
  multinomial = list(family = "multinomial"),
  multinomial_grouped = list(family = "multinomial", type.multinomial = "grouped"),
  mgaussian = list(family = "mgaussian"),
  mgaussian_standardized = list(family = "mgaussian", standardize.response = TRUE),
  cox = list(family = "cox", cox.ties = "efron"),
  cox_breslow = list(family = "cox", cox.ties = "breslow"),
  gaussian_object = list(family = gaussian()),
  gamma = list(family = damped_gamma()),
  plain_gamma = list(family = Gamma("log")),
  probit = list(family = binomial("probit")),
  negative_binomial = list(family = MASS::negative.binomial(2)),
  inverse_gaussian = list(family = inverse.gaussian("log")),
  tweedie = list(family = tweedie_log(1.5))
)

model <- function(family, data, response, strata = NULL) {
  list(family = family, data = data, response = I(response), strata = strata)
}
models <- list(
  gaussian = model("gaussian", "prostate", "lpsa"),
  gaussian_correlated = model("gaussian", "correlated", "number"),
  gaussian_wide = model("gaussian", "wide", "number"),
  binomial = model("binomial", "birthwt", "low"),
  binomial_correlated = model("binomial", "correlated", "event"),
  binomial_wide = model("binomial", "wide", "event"),
  binomial_counts = model("binomial", "esoph", c("cases", "controls")),
  poisson = model("poisson", "quine", "days"),
  poisson_wide = model("poisson", "wide", "count"),
  multinomial = model("multinomial", "birthwt", "race"),
  multinomial_even = model("multinomial", "veteran", "cell"),
  multinomial_grouped = model("multinomial_grouped", "birthwt", "race"),
  mgaussian = model("mgaussian", "mtcars", c("mpg", "qsec", "carb")),
  mgaussian_standardized = model("mgaussian_standardized", "mtcars", c("mpg", "qsec", "carb")),
  cox = model("cox", "veteran", c("time", "status")),
  cox_breslow = model("cox_breslow", "veteran", c("time", "status")),
  cox_strata = model("cox", "veteran", c("time", "status"), "cell"),
  cox_intervals = model("cox", "heart", c("start", "stop", "status")),
  cox_intervals_strata = model("cox_breslow", "heart", c("start", "stop", "status"), "surgery"),
  cox_wide = model("cox", "wide", c("time", "status")),
  gaussian_object = model("gaussian_object", "prostate", "lpsa"),
  gamma = model("gamma", "mtcars", "mpg"),
  gamma_skewed = model("gamma", "prostate", "psa"),
  probit = model("probit", "birthwt", "low"),
  negative_binomial = model("negative_binomial", "quine", "days"),
  inverse_gaussian = model("inverse_gaussian", "mtcars", "mpg"),
  tweedie = model("tweedie", "quine", "days")
)

is_cox <- function(m) startsWith(m$family, "cox")

load_model <- function(m) {
  d <- read.csv(file.path("data", paste0(m$data, ".csv")))
  y <- as.matrix(d[paste0("y.", m$response)])
  outputs <- if (startsWith(m$family, "mgaussian")) ncol(y) else 1
  if (is_cox(m)) {
    y <- do.call(Surv, unname(as.list(as.data.frame(y))))
    if (!is.null(m$strata)) y <- stratifySurv(y, d[[paste0("y.", m$strata)]])
  } else if (startsWith(m$family, "multinomial")) {
    y <- factor(y)
    outputs <- nlevels(y)
  } else if (m$family == "binomial" && ncol(y) == 2) {
    y <- y[, 2:1]  # glmnet wants the failures first
  } else {
    y <- drop(y)
  }
  x <- as.matrix(d[!startsWith(names(d), "y.")])
  n <- nrow(x)
  set.seed(1)
  c(m, list(
    x = x, y = y, folds = sample(rep_len(1:5, n)),
    weights = replace(round(runif(n, 0.5, 3), 1), sample(n, n %/% 12), 0),
    offset = drop(matrix(round(rnorm(n * outputs, 0.1, 0.3), 2), n))
  ))
}

# Options carry penreg's names. TRUE for weights or offset means those of the model.
glmnet_arguments <- function(m, options) {
  renamed <- c(penalty_factor = "penalty.factor", lower = "lower.limits", upper = "upper.limits")
  for (name in intersect(names(options), c("weights", "offset"))) options[[name]] <- m[[name]]
  x <- if (isTRUE(options$sparse)) Matrix::Matrix(m$x, sparse = TRUE) else m$x
  options$sparse <- NULL
  known <- names(options) %in% names(renamed)
  names(options)[known] <- renamed[names(options)[known]]
  c(list(x = x, y = m$y), families[[m$family]], options)
}

# Call f at the tightest threshold at which glmnet reaches every lambda; NULL if there is none.
# Its other warnings are passed over, since the tests judge each solution by the KKT conditions.
run <- function(f, m, options, ...) {
  arguments <- c(glmnet_arguments(m, options), list(...))
  for (thresh in 10^-c(if (!is_cox(m)) c(20, 18), 16:7)) {
    control <- list(thresh = thresh, maxit = 3e5, epsnr = max(1e-14, 10 * thresh), mxitnr = 200)
    fit <- tryCatch(
      withCallingHandlers(do.call(f, c(arguments, list(control = control))), warning = function(w) {
        if (grepl("Convergence for", conditionMessage(w))) stop(conditionMessage(w))
        invokeRestart("muffleWarning")
      }),
      error = function(e) if (!grepl("Convergence for|step size", conditionMessage(e))) stop(e)
    )
    if (!is.null(fit)) return(c(fit, thresh = thresh))
  }
}

# An array [lambda, intercept and columns, output]. The intercept of a Cox model is 0.
coefficients_of <- function(fit) {
  beta <- if (is.list(fit$beta)) fit$beta else list(fit$beta)
  a0 <- matrix(if (is.null(fit$a0)) 0 else fit$a0, length(beta), length(fit$lambda))
  slices <- lapply(seq_along(beta), function(k) cbind(a0[k, ], t(as.matrix(beta[[k]]))))
  unname(simplify2array(slices, except = NULL))
}

lambdas_for <- function(m, options, shares) {
  alpha <- if (is.null(options$alpha)) 1 else options$alpha
  options[c("alpha", "relax", "sparse", "lower", "upper")] <- NULL
  top <- run("glmnet", m, options, nlambda = 3, lambda.min.ratio = 0.5)$lambda[1]
  signif(top * if (alpha == 0) 30 * shares^1.5 else shares / alpha, 4)
}

options_for <- function(m, shares) {
  p <- ncol(m$x)
  factors <- c(0, 2, Inf, rep_len(c(1, 0.5, 3), p - 3))
  # Bounds at half of a loose fit's coefficients bind, and a few of them forbid a sign.
  loose <- coefficients_of(run("glmnet", m, list(), lambda = lambdas_for(m, list(), shares)))
  size <- signif(pmax(apply(abs(loose[, -1, , drop = FALSE]), 2, max) / 2, 1e-3), 2)
  lower <- -size * rep_len(c(1, 0, 1, Inf), p)
  upper <- size * rep_len(c(1, Inf, 1, 0), p)
  options <- list(
    lasso = list(alpha = 1), elastic_net = list(alpha = 0.5), ridge = list(alpha = 0),
    weights = list(alpha = 0.5, weights = TRUE), offset = list(alpha = 0.5, offset = TRUE),
    no_intercept = list(alpha = 0.5, intercept = FALSE),
    no_standardize = list(alpha = 0.5, standardize = FALSE),
    penalty_factor = list(alpha = 0.5, penalty_factor = factors),
    bounds = list(alpha = 0.5, lower = lower, upper = upper),
    sparse = list(alpha = 0.5, sparse = TRUE),
    together = list(alpha = 0.7, weights = TRUE, offset = TRUE, penalty_factor = factors,
                    lower = -size, upper = size, sparse = TRUE),
    weighted_lasso = list(alpha = 1, weights = TRUE, offset = TRUE),
    relax = list(alpha = 1, relax = TRUE)
  )
  if (is_cox(m)) options$no_intercept <- NULL
  if (m$data == "wide" && m$family != "gaussian") options$relax <- NULL  # the refits diverge
  options
}

make_fit <- function(m, options, shares) {
  lambdas <- lambdas_for(m, options, shares)
  fit <- run("glmnet", m, options, lambda = lambdas)
  case <- list(options = options, lambdas = lambdas)
  if (is.null(fit)) return(case)
  stopifnot(length(fit$lambda) == length(lambdas), all(fit$jerr == 0))
  case <- c(case, list(thresh = fit$thresh, coef = coefficients_of(fit),
                       deviance_explained = fit$dev.ratio))
  if (isTRUE(options$relax)) case$refit <- coefficients_of(fit$relaxed)
  case
}

make_grid <- function(m, options) {
  if (m$family == "gamma") m$family <- "plain_gamma"  # damping spoils glmnet's first lambda
  fit <- run("glmnet", m, options)
  grid <- list(options = options, thresh = fit$thresh, first = fit$lambda[1],
               last = min(fit$lambda), length = length(fit$lambda))
  last <- tail(fit$dev.ratio, 1)
  if (last < 0 || last > 1) grid$impossible_deviance_explained <- last
  grid
}

curve_of <- function(cv) list(mean = unname(cv$cvm), se = unname(cv$cvsd))

make_cv <- function(m, options, measure, shares) {
  lambdas <- lambdas_for(m, options, exp(seq(log(0.95), log(min(shares)), length.out = 8)))
  cv <- run("cv.glmnet", m, options, lambda = lambdas, foldid = m$folds,
            type.measure = if (measure == "concordance") "C" else measure)
  stopifnot(length(cv$cvm) == length(lambdas))
  case <- list(options = options, measure = measure, lambdas = lambdas, thresh = cv$thresh)
  if (!isTRUE(options$relax)) return(c(case, curve_of(cv), cv[c("lambda.min", "lambda.1se")]))
  c(case, list(curves = unname(lapply(cv$relaxed$statlist, curve_of))),
    cv$relaxed[c("gamma", "lambda.min", "lambda.1se", "gamma.min", "gamma.1se")])
}

# README.md says which measures are left out, and why.
measures_for <- function(m) {
  if (is_cox(m)) {
    return(c(if (m$family == "cox_breslow") "deviance", if (is.null(m$strata)) "concordance"))
  }
  classes <- m$family == "binomial" || startsWith(m$family, "multinomial")
  c("deviance", "mse", "mae", if (classes) "class",
    if (m$family == "binomial" && length(m$response) == 1) "auc")
}

make_cvs <- function(m, shares) {
  cvs <- list()
  for (measure in measures_for(m)) {
    weighted <- list(alpha = 0.5, weights = TRUE)
    if (measure != "concordance") weighted$offset <- TRUE
    cvs[[measure]] <- make_cv(m, list(alpha = 1), measure, shares)
    cvs[[paste0(measure, "_weighted")]] <- make_cv(m, weighted, measure, shares)
  }
  if (m$data != "wide" && m$family %in% c("gaussian", "binomial", "poisson")) {
    cvs$relax <- make_cv(m, list(alpha = 1, relax = TRUE), "deviance", shares)
  }
  cvs
}

chosen <- commandArgs(trailingOnly = TRUE)
for (name in if (length(chosen)) chosen else names(models)) {
  message(name)
  m <- load_model(models[[name]])
  shares <- if (m$data == "wide") c(0.8, 0.4, 0.2, 0.08) else c(0.8, 0.4, 0.15, 0.04, 0.005)
  options <- options_for(m, shares)
  gridded <- setdiff(names(options), c("bounds", "together", "sparse", "relax"))
  reference <- c(m[c("family", "data", "response", "strata", "weights", "offset", "folds")], list(
    fits = lapply(options, make_fit, m = m, shares = shares),
    grids = lapply(options[gridded], make_grid, m = m),
    cvs = make_cvs(m, shares)
  ))
  write_json(reference, file.path("glmnet", paste0(name, ".json")),
             auto_unbox = TRUE, digits = I(12), null = "null", na = "string")
}
