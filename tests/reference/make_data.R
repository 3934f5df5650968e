# Writes the data sets of the reference tests to data/. Run from this folder.
# Columns whose names start with "y." are responses or strata; the others are the design.

save_data <- function(name, formula, data, ...) {
  X <- signif(model.matrix(formula, data)[, -1], 8)
  responses <- data.frame(...)
  names(responses) <- paste0("y.", names(responses))
  write.csv(cbind(responses, X), file.path("data", paste0(name, ".csv")), row.names = FALSE)
}

d <- read.csv("../../penreg/datasets/prostate.csv")
save_data("prostate", lpsa ~ . - train, d, lpsa = d$lpsa, psa = round(exp(d$lpsa), 2))

d <- MASS::birthwt
save_data("birthwt", ~ age + lwt + smoke + ptl + ht + ui + ftv, d, low = d$low, race = d$race)
save_data(
  "birthwt_terms",
  ~ poly(age, 3) + lwt + I(lwt^2 / 100) + factor(race) + smoke + ht + ui + factor(pmin(ftv, 2)),
  d, kg = d$bwt / 1000, low = d$low, labours = d$ptl
)

d <- esoph
d[1:3] <- lapply(d[1:3], factor, ordered = FALSE)
d$agegp <- factor(pmax(as.integer(d$agegp), 2))  # the youngest band has one case
save_data("esoph", ~ agegp + alcgp + tobgp, d, cases = d$ncases, controls = d$ncontrols)

d <- MASS::quine
save_data("quine", ~ Eth * Sex + Age + Lrn, d, days = d$Days)

d <- mtcars
save_data("mtcars", ~ cyl + disp + drat + wt + vs + am + gear, d,
          mpg = d$mpg, qsec = d$qsec, carb = d$carb)

d <- survival::veteran
save_data("veteran", ~ trt + karno + diagtime + age + prior, d,
          time = d$time, status = d$status, cell = as.integer(d$celltype))

d <- survival::heart
save_data("heart", ~ age * transplant + year, d,
          start = d$start, stop = d$stop, status = d$event, surgery = d$surgery)

save_simulated <- function(name, n, p, correlation) {
  Z <- sqrt(correlation) * rnorm(n) + sqrt(1 - correlation) * matrix(rnorm(n * p), n)
  eta <- drop(Z[, 1:4] %*% c(1, -0.8, 0.6, -0.4))
  X <- round(Z * rep(runif(p, 0.5, 3), each = n) + rep(runif(p, -1, 1), each = n), 3)
  save_data(name, ~ ., data.frame(X),
            number = round(2 + 2 * eta + rnorm(n), 3), event = rbinom(n, 1, plogis(eta)),
            count = rpois(n, exp(0.5 + eta / 2)), time = ceiling(20 * rexp(n, exp(eta / 2))),
            status = rbinom(n, 1, 0.8))
}
set.seed(1)
save_simulated("correlated", 120, 12, 0.9)
save_simulated("wide", 50, 70, 0.3)
