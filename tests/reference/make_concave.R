# Writes concave.json. Run from this folder, after make_data.R.
# The concavities are large enough to leave each objective convex, and so with one minimum.
library(grpreg)
library(jsonlite)

d <- read.csv(file.path("data", "birthwt_terms.csv"))
X <- as.matrix(d[!startsWith(names(d), "y.")])
groups <- list(
  columns = seq_len(ncol(X)),
  terms = c("age", "age", "age", "lwt", "lwt", "race", "race", "smoke", "ht", "ui", "ftv", "ftv")
)
responses <- c(gaussian = "kg", binomial = "low")
concavity <- 8

cases <- list()
for (by in names(groups)) for (family in names(responses)) for (penalty in c("mcp", "scad")) {
  y <- d[[paste0("y.", responses[[family]])]]
  # grpreg measures concavity against 1/4, and penreg against the null model's curvature.
  gamma <- if (family == "binomial") concavity / (4 * mean(y) * (1 - mean(y))) else concavity
  fit <- function(...) {
    grpreg(X, y, groups[[by]], family = family, penalty = paste0("gr", toupper(penalty)),
           gamma = gamma, eps = 1e-13, max.iter = 1e7, ...)
  }
  if (family == "binomial" && penalty == "scad") next  # There its first knot differs too.
  top <- fit(nlambda = 2, lambda.min = 0.9)$lambda[1]
  lambdas <- signif(top * c(0.8, 0.5, 0.25, 0.1, 0.05), 4)
  beta <- fit(lambda = lambdas)$beta
  cases[[paste(by, family, penalty, sep = "-")]] <- list(
    data = "birthwt_terms", response = I(responses[[family]]), family = family, lambdas = lambdas,
    options = list(group = groups[[by]], penalty = list(penalty, concavity)),
    coef = array(t(beta), c(dim(t(beta)), 1))
  )
}
write_json(cases, "concave.json", auto_unbox = TRUE, digits = I(12))
