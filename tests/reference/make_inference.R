# Writes inference.json: unpenalized fits, with their model, sandwich and clustered errors.
library(survival)
library(sandwich)

set.seed(1)
n <- 360
d <- data.frame(
  site = sample(24, n, TRUE, prob = runif(24, 1, 3)), set = rep(1:(n / 4), each = 4),
  a = round(rnorm(n), 2), b = rbinom(n, 1, 0.4), g = sample(c("u", "v", "w"), n, TRUE),
  w = round(runif(n, 1, 4), 1)
)
d$a <- d$a + round(rnorm(24), 2)[d$site]
eta <- 0.4 * d$a - 0.5 * d$b + 0.3 * (d$g == "w") + rnorm(24, sd = 0.3)[d$site]
d$y <- round(eta + rnorm(n) * (1 + d$b), 2)
d$case <- rbinom(n, 1, plogis(eta))
d$count <- rnbinom(n, mu = exp(1 + eta), size = 2)
d$cost <- round(rgamma(n, 2, 2 / exp(eta)), 3) + 0.001
d$grade <- findInterval(eta + rlogis(n), c(-1, 0, 1))
d$time <- ceiling(10 * rexp(n, exp(eta)))
d$entry <- floor(d$time * runif(n, 0, 0.5))
d$status <- rbinom(n, 1, 0.75)
d$cause <- d$status * sample(2, n, TRUE, prob = c(0.7, 0.3))

errors <- function(covariance, fit) unname(sqrt(diag(covariance)))[seq_along(coef(fit))]
described <- function(fit, model = vcov(fit), ...) {
  c(list(coef = unname(coef(fit)), model = errors(model, fit)), lapply(list(...), errors, fit))
}
of_glm <- function(fit) {
  # For clusters, vcovCL's HC3 is the jackknife only in least squares, so it gets the last step of
  # reweighting. Without cadjust, it would multiply by (G - 1) / G.
  roots <- sqrt(if (is.null(fit$weights)) 1 else fit$weights)
  step <- lm(I(roots * residuals(fit, "working")) ~ 0 + I(roots * model.matrix(fit)))
  described(
    fit, robust = vcovHC(fit, "HC3"),
    clustered = vcovCL(step, d$site, type = "HC3", cadjust = TRUE)
  )
}
of_cox <- function(formula) {
  fit <- coxph(formula, d, weights = w, robust = TRUE, id = seq_len(n), eps = 1e-11)
  without <- function(site) coef(coxph(formula, d[d$site != site, ], weights = w)) - coef(fit)
  described(
    fit, fit$naive.var, plain_robust = fit$var,
    plain_clustered = coxph(formula, d, weights = w, cluster = site, eps = 1e-11)$var,
    jackknife = tcrossprod(sapply(1:24, without))
  )
}
exact <- glm.control(1e-12, 100)
rows <- finegray(Surv(time, factor(cause)) ~ ., cbind(d, id = 1:n), etype = "1")
fine_gray <- coxph(
  Surv(fgstart, fgstop, fgstatus) ~ a + b + g, rows, weights = fgwt, cluster = id, eps = 1e-11
)
fits <- list(
  gaussian = of_glm(lm(y ~ a + b + g, d)),
  binomial = of_glm(glm(case ~ a + b + g, binomial, d, control = exact)),
  probit = of_glm(glm(case ~ a + b + g, binomial("probit"), d, control = exact)),
  gamma = of_glm(glm(cost ~ a + b + g, Gamma("log"), d, control = exact)),
  negbin = of_glm(MASS::glm.nb(count ~ a + b + g, d, control = exact)),
  ordinal = described(
    MASS::polr(factor(grade) ~ a + b + g, d, Hess = TRUE, control = list(reltol = 1e-14))
  ),
  clogit = described(clogit(case ~ a + b + g + strata(set), d)),
  fine_gray = described(fine_gray, fine_gray$naive.var, plain_robust = fine_gray$var),
  cox = of_cox(Surv(time, status) ~ a + b + g),
  late_entry = of_cox(Surv(entry, time, status) ~ a + b + strata(g))
)
jsonlite::write_json(list(data = d, fits = fits), "inference.json", dataframe = "columns", digits = 10)
