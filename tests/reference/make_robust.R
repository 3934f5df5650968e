# Writes robust.json: unpenalized quantile, Huber and negative binomial fits, and quantile lassos.
library(MASS)
library(quantreg)

prostate <- read.csv("data/prostate.csv")
X <- as.matrix(prostate[, -(1:2)])
y <- prostate$y.lpsa
n <- length(y)
Z <- scale(X) * sqrt(n / (n - 1))

quantiles <- list()
for (tau in c(0.1, 0.5, 0.75)) for (lambda in c(0, 0.01, 0.05)) {
  # quantreg's lambda is 2 n times penreg's.
  fit <- if (lambda == 0) rq(y ~ Z, tau) else {
    rq(y ~ Z, tau, method = "lasso", lambda = c(0, rep(2 * n * lambda, ncol(Z))))
  }
  r <- c(resid(fit))
  objective <- mean(r * (tau - (r < 0))) + lambda * sum(abs(coef(fit)[-1]))
  quantiles[[length(quantiles) + 1]] <- list(tau = tau, lambda = lambda, objective = objective)
}

huber <- rlm(prostate$y.psa ~ X, acc = 1e-12, maxit = 1000)

quine <- read.csv("data/quine.csv")
counts <- glm.nb(y.days ~ ., quine, control = glm.control(1e-13, 200))

jsonlite::write_json(
  list(
    quantile = quantiles,
    huber = list(coef = unname(coef(huber)), scale = huber$s),
    negbin = list(
      coef = unname(coef(counts)), theta = counts$theta, loglik = c(logLik(counts)),
      explained = 1 - counts$deviance / counts$null.deviance
    )
  ),
  "robust.json", digits = 10, auto_unbox = TRUE
)
