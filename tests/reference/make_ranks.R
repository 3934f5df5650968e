# Writes ranks.json: unpenalized ordinal, Fine-Gray and conditional logistic fits, with their data.
# Run it from this folder. It needs ordinal, cmprsk, survival and jsonlite.
library(survival)

set.seed(1)
n <- 160
d <- data.frame(a = round(rnorm(n), 2), b = round(rnorm(n, 5, 2), 2), c = rbinom(n, 1, 0.4))
eta <- 0.9 * d$a - 0.3 * (d$b - 5) + 0.6 * d$c
d$o <- round(rnorm(n, sd = 0.3), 2)
d$w <- sample(1:3, n, replace = TRUE)
d$g <- rep(1:2, length.out = n)
d$grade <- findInterval(eta + rlogis(n), c(-1.5, 0, 0.7, 2))
latent <- cbind(rexp(n, 0.5 * d$g), rexp(n, 0.6 * exp(eta)), rexp(n, 0.6 * exp(-0.5 * d$a)))
d$status <- max.col(-latent) - 1
d$time <- round(apply(latent, 1, min), 6)
d$month <- ceiling(12 * d$time)
d$set <- rep(1:13, c(2, 2, 3, 3, 4, 4, 5, 6, 8, 10, 13, 30, 70))
d$case <- rbinom(n, 1, plogis(eta + rnorm(13)[d$set]))
new <- data.frame(a = c(-1, 0.5), b = c(4, 7), c = c(1, 0))
X <- as.matrix(d[c("a", "b", "c")])

graded <- transform(d, grade = ordered(grade))
clm <- ordinal::clm(grade ~ a + b + c + offset(o), data = graded, weights = w,
                    control = list(gradTol = 1e-11))
ordinal <- list(
  coef = unname(clm$beta), thresholds = unname(clm$alpha), aic = AIC(clm),
  chances = unname(predict(clm, cbind(new, o = 0))$fit)
)

crr <- function(time) {
  fit <- cmprsk::crr(time, d$status, X, gtol = 1e-12, maxiter = 50)
  curves <- unclass(predict(fit, as.matrix(new)))
  list(coef = unname(fit$coef), times = curves[, 1], incidence = t(curves[, -1]))
}
expanded <- function(formula, model) {
  rows <- finegray(formula, transform(d, status = factor(status)), etype = "1")
  unname(coef(coxph(model, rows, weights = fgwt, control = coxph.control(eps = 1e-11))))
}
fine_gray <- list(
  untied = crr(d$time),
  breslow = crr(d$month),
  efron = expanded(Surv(month, status) ~ ., Surv(fgstart, fgstop, fgstatus) ~ a + b + c),
  strata = expanded(Surv(month, status) ~ a + b + c + o + g + strata(g),
                    Surv(fgstart, fgstop, fgstatus) ~ a + b + c + offset(o) + strata(g))
)

exact <- clogit(case ~ a + b + c + offset(o) + strata(set), d, control = coxph.control(eps = 1e-11))
conditional <- list(coef = unname(coef(exact)), loglik = exact$loglik)

results <- list(data = d, new = new, ordinal = ordinal, fine_gray = fine_gray,
                conditional = conditional)
jsonlite::write_json(results, "ranks.json", dataframe = "columns", auto_unbox = TRUE, digits = 12)
