# Held-out measures of survival and competing-risks models, by the survival package.
# Run in this folder: Rscript make_assessment.R
library(survival)
library(jsonlite)
set.seed(3)

draw <- function(n) {
  a <- round(rnorm(n), 2)
  b <- round(rnorm(n), 2)
  g <- sample(c("u", "v"), n, TRUE)
  cause <- rexp(n, 0.08 * exp(0.7 * a - 0.4 * b + 0.6 * (g == "v")))
  competing <- rexp(n, 0.04 * exp(-0.3 * a))
  censoring <- runif(n, 0, 25)
  time <- pmin(cause, competing, censoring)
  status <- ifelse(time == cause, 1, ifelse(time == competing, 2, 0))
  # Whole times tie events with each other, with censoring, and with the times below.
  data.frame(a, b, g, time = ceiling(time), status, w = sample(1:3, n, TRUE))
}
train <- draw(150)
test <- draw(150)
times <- c(2, 5.5, 10)

# `state` is 0 for censoring, 1 for the event and 2 for a competing one. A weight repeats its row.
at_times <- function(risks, state) {
  rows <- rep(seq_len(nrow(test)), test$w)
  time <- test$time[rows]
  state <- state[rows]
  lapply(seq_along(times), function(k) {
    is_later <- time > times[k]
    weight <- rttright(Surv(ifelse(is_later, times[k] + 1, time), is_later | state > 0) ~ 1)
    case <- as.numeric(!is_later & state == 1)
    risk <- risks[rows, k]
    curve <- survfit(Surv(time, factor(state, 0:2)) ~ 1)
    list(
      auc = concordance(case ~ risk, weights = weight, subset = weight > 0)$concordance,
      brier = weighted.mean((case - risk)^2, weight),
      observed = summary(curve, times = times[k])$pstate[, 2]
    )
  })
}

risks_of <- function(fit) {
  t(sapply(seq_len(nrow(test)), function(i) {
    1 - summary(survfit(fit, newdata = test[i, ], se.fit = FALSE), times = times)$surv
  }))
}

cox <- coxph(Surv(time, status == 1) ~ a + b, train)
stratified <- coxph(Surv(time, status == 1) ~ a + b + strata(g), train)
expanded <- finegray(Surv(time, factor(status, 0:2)) ~ ., train, etype = "1")
fine_gray <- coxph(Surv(fgstart, fgstop, fgstatus) ~ a + b, expanded, weights = fgwt)

link <- function(fit) drop(as.matrix(test[c("a", "b")]) %*% coef(fit))
slope <- function(fit) unname(coef(fit))
held_out <- finegray(Surv(time, factor(status, 0:2)) ~ ., cbind(test, eta = link(fine_gray)))
is_event <- as.numeric(test$status == 1)

write_json(
  list(
    train = train, test = test, times = times,
    cox = at_times(risks_of(cox), is_event),
    stratified = at_times(risks_of(stratified), is_event),
    fine_gray = at_times(risks_of(fine_gray), test$status),
    slopes = list(
      cox = slope(coxph(Surv(time, status == 1) ~ link(cox), test)),
      stratified = slope(coxph(Surv(time, status == 1) ~ link(stratified) + strata(g), test)),
      fine_gray = slope(coxph(Surv(fgstart, fgstop, fgstatus) ~ eta, held_out, weights = fgwt))
    )
  ),
  "assessment.json",
  dataframe = "columns", digits = 12, auto_unbox = TRUE
)
