# Writes coxph.json: unpenalized Cox fits, with their predictions for the training rows.
library(survival)

set.seed(1)
n <- 90
d <- data.frame(
  year = sample(2010:2020, n, TRUE), treated = rbinom(n, 1, 0.4), g = sample(c("u", "v"), n, TRUE),
  o = round(runif(n), 2), w = sample(1:3, n, TRUE), status = rbinom(n, 1, 0.75),
  entry = round(runif(n, 60, 63), 1)
)
risk <- exp(0.4 * (d$year - 2015) + 0.7 * d$treated + (d$g == "v"))
d$exit <- round(d$entry + 0.1 + pmin(rexp(n, risk), ifelse(d$g == "v", 1.5, 4)), 1)
d$time <- round(d$exit - d$entry, 1)

formulas <- c(
  "Surv(time, status) ~ year + treated",
  "Surv(time, status) ~ year + treated + offset(o)",
  "Surv(time, status) ~ year + treated + offset(o) + strata(g)",
  "Surv(exit - entry, status) ~ year + treated",
  "Surv(exit - time, entry + time, status) ~ year + treated + strata(g)"
)
fits <- list()
for (formula in formulas) for (weighted in c(FALSE, TRUE)) {
  # With start times, coxph takes the columns' means without the weights.
  if (weighted && formula == formulas[5]) next
  d$used <- if (weighted) d$w else 1
  # With nocenter = NULL, 0/1 columns are taken at their mean like the others.
  fit <- coxph(as.formula(formula), d, weights = used, nocenter = NULL, eps = 1e-11, model = TRUE)
  fits[[length(fits) + 1]] <- list(
    formula = formula, weighted = weighted, coef = unname(coef(fit)),
    link = unname(predict(fit, d, type = "lp", reference = "sample")),
    concordance = concordance(fit)$concordance
  )
}
d$used <- NULL
times <- c(0.1, 0.3, 0.7, 1.2)
curves <- survfit(coxph(Surv(exit - entry, status) ~ year + treated, d), d[1:4, ])
survival <- t(summary(curves, times = times + 0.01)$surv)
jsonlite::write_json(
  list(data = d, fits = fits, times = times, survival = survival), "coxph.json",
  dataframe = "columns", digits = 10, auto_unbox = TRUE
)
