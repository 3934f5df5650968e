# Writes grpreg.json. Run from this folder, after make_data.R.
library(grpreg)
library(jsonlite)

terms <- c("age", "age", "age", "lwt", "lwt", "race", "race", "smoke", "ht", "ui", "ftv", "ftv")
designs <- list(
  birthwt = list(data = "birthwt_terms", group = terms,
                 responses = c(gaussian = "kg", binomial = "low", poisson = "labours")),
  scattered = list(data = "correlated", group = rep_len(c("a", "b", "c", "a", "d"), 12),
                   responses = c(gaussian = "number", binomial = "event", poisson = "count")),
  wide = list(data = "wide", group = paste0("g", rep(1:20, rep(c(2, 5), 10))),
              responses = c(gaussian = "number"))
)

cases <- list()
for (name in names(designs)) {
  design <- designs[[name]]
  d <- read.csv(file.path("data", paste0(design$data, ".csv")))
  X <- as.matrix(d[!startsWith(names(d), "y.")])
  for (family in names(design$responses)) for (alpha in c(1, 0.5)) {
    response <- design$responses[[family]]
    fit <- function(...) {
      grpreg(X, d[[paste0("y.", response)]], design$group, family = family, alpha = alpha,
             eps = 1e-13, max.iter = 1e7, ...)
    }
    top <- fit(nlambda = 2, lambda.min = 0.9)$lambda[1]
    lambdas <- signif(top * c(0.8, 0.5, 0.25, 0.1, 0.05), 4)
    beta <- fit(lambda = lambdas)$beta
    stopifnot(ncol(beta) == length(lambdas))
    cases[[paste(name, family, if (alpha == 1) "lasso" else "elastic_net", sep = "-")]] <- list(
      data = design$data, response = I(response), family = family, lambda_max = top,
      options = list(alpha = alpha, group = design$group), lambdas = lambdas,
      coef = array(t(beta), c(dim(t(beta)), 1))
    )
  }
}
write_json(cases, "grpreg.json", auto_unbox = TRUE, digits = I(12))
