# Five frames from mice, and its pooled tables and joint tests.
library(mice)
library(survival)
library(jsonlite)

set.seed(1)
n <- 120
z <- rnorm(n)
x <- 0.5 * z + rnorm(n)
kind <- factor(sample(c("p", "q", "r"), n, replace = TRUE))
eta <- 0.6 * x - 0.4 * z + 0.5 * (kind == "r")
data <- data.frame(
  x = round(x, 3), z = round(z, 3), kind = kind,
  y = round(eta + rnorm(n), 3),
  visits = rpois(n, exp(1 + eta / 2)),
  time = ceiling(20 * rexp(n, exp(eta))), status = rbinom(n, 1, 0.8)
)
data$x[runif(n) < plogis(z - 1)] <- NA
data$kind[runif(n) < 0.2] <- NA
imputed <- mice(data, m = 5, printFlag = FALSE)

# Where the dispersion is known, penreg's complete-data reference is the normal, not a t.
pooled <- function(fits, without_kind, dfcom) {
  table <- summary(pool(fits, dfcom = dfcom), conf.int = TRUE)
  test <- mitml::testModels(
    fits$analyses, without_kind$analyses, method = "D1",
    df.com = if (is.finite(dfcom)) dfcom
  )$test
  list(
    estimate = table$estimate, se = table$std.error, p_value = table$p.value,
    lower = table$conf.low, upper = table$conf.high,
    kind = list(f = test[, "F.value"], p_value = test[, "P(>F)"])
  )
}

write_json(
  list(
    frames = lapply(complete(imputed, "all"), as.list),
    gaussian = pooled(with(imputed, lm(y ~ x + z + kind)), with(imputed, lm(y ~ x + z)), n - 5),
    poisson = pooled(
      with(imputed, glm(visits ~ x + z + kind, poisson, control = list(epsilon = 1e-14))),
      with(imputed, glm(visits ~ x + z, poisson)), Inf
    ),
    cox = pooled(
      with(imputed, coxph(Surv(time, status) ~ x + z + kind)),
      with(imputed, coxph(Surv(time, status) ~ x + z)), Inf
    )
  ),
  "mice.json", digits = I(12), auto_unbox = TRUE
)
