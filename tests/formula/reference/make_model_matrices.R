# Writes R's model.matrix for each formula, on training rows and on new ones.
# Run in this folder: Rscript make_model_matrices.R
library(splines)

set.seed(1)
simulate <- function(n, spread) {
  data.frame(
    a = round(rnorm(n, sd = spread), 2),
    g = factor(rep_len(c("u", "v", "w"), n), c("u", "v", "w")),
    y = round(runif(n, 1, 5), 2),
    Sepal.Length = round(runif(n, 1, 4 * spread), 2),
    h = factor(sample(rep_len(c("no", "yes"), n)), c("no", "yes")),
    k = sample(rep_len(c(1, 2, 10), n)),
    flag = sample(rep_len(c(TRUE, FALSE), n)),
    `body mass` = round(rnorm(n, 60, 5 * spread), 1),
    check.names = FALSE
  )
}
train <- simulate(14, 1)
# Wider than the training rows, so that splines must extrapolate.
new <- simulate(5, 3)

formulas <- c(
  "y ~ a", "y ~ Sepal.Length + a", "y ~ a + g + Sepal.Length", "y ~ `body mass` + h",
  "y ~ .", "y ~ . - a", "y ~ . - g - `body mass`", "y ~ . - a + a", "y ~ k + .", "y ~ .^2",
  "y ~ (. - g - h - flag)^3", "y ~ a:.", "y ~ . * k", "y ~ . + I(0.5*a^2)", "y ~ . - 1",
  "log(y) ~ .", "I(y / k) ~ .", "cbind(y, k) ~ .", "y ~ . + offset(log(k))",
  "y ~ a * k", "y ~ a:k + a", "y ~ k + a:k", "y ~ a * g", "y ~ g * a", "y ~ g * h",
  "y ~ g * h * a", "y ~ a:g", "y ~ a + a:g", "y ~ g + a:g", "y ~ g / a", "y ~ g / h",
  "y ~ (a + k) / g", "y ~ g + a %in% g", "y ~ (a + g + h)^2", "y ~ (a + g + h)^2 - a:g",
  "y ~ (a + k) * (g + h)", "y ~ a^2", "y ~ a * k - a", "y ~ a + a + k:a + a:k",
  "y ~ g - 1", "y ~ 0 + g + h", "y ~ a + h + g + 0", "y ~ -1 + g * a", "y ~ 0 + g:h",
  "y ~ 0 + a + 1 + g", "y ~ -a + k", "y ~ (g + a - 1)^2", "y ~ flag", "y ~ 0 + flag + a",
  "y ~ a:flag", "y ~ a * flag", "y ~ factor(k)", "y ~ as.factor(k) * a",
  "y ~ factor(k, levels = c(10, 2, 1))", "y ~ relevel(g, ref = 'w') + a",
  "y ~ factor(h, levels = c('yes', 'no'), labels = c('Y', 'N'))",
  "y ~ cut(a, c(-Inf, 0, 0.5, Inf))", "y ~ cut(k, c(1, 2, 10), include.lowest = TRUE)",
  "y ~ cut(k, c(1, 2, 11), right = FALSE)",
  "y ~ I(a^2) + I(k^2)", "y ~ I(-a^2) + I(2^-k) + I(k^a^2 > 15e-1)", "y ~ I(a + k) + I(a * .5)",
  "y ~ I(k %% 3) + I(k %/% 3)", "y ~ I(a > 0 & k < 5 | !flag)", "y ~ I(g == 'v') + I(k != 2)",
  "y ~ I(g %in% c('u', 'w')) + I(k %in% 1:3)", "y ~ I(flag * a) + as.numeric(flag)",
  "y ~ ifelse(a > 0, a, k) + pmax(a, 0)", "y ~ ifelse(a > 0, 'up', 'down')",
  "y ~ log(k) + exp(a) + sqrt(Sepal.Length)", "y ~ log(k, 2) + log1p(k) + abs(a) + sin(pi * a)",
  "y ~ log(k):g", "y ~ scale(a) + scale(k, scale = FALSE)", "y ~ scale(k, center = FALSE)",
  "y ~ scale(k, center = 2, scale = 4)", "y ~ poly(a, 1)", "y ~ poly(a, 3)", "y ~ poly(`body mass`, degree = 5)",
  "y ~ poly(a, 2, raw = T)", "y ~ poly(a, 2) * g", "y ~ poly(a, 2):poly(k, 2)",
  "y ~ bs(a)", "y ~ bs(a, df = 4)", "y ~ bs(a, 6, degree = 2)", "y ~ bs(a, df = 3, degree = 1)",
  "y ~ bs(a, knots = c(-0.5, 0.5), intercept = TRUE)", "y ~ bs(k, df = 6)",
  "y ~ bs(a, df = 5, Boundary.knots = c(-1, 1))", "y ~ h * bs(log(Sepal.Length), df = 4)",
  "y ~ ns(a)", "y ~ ns(a, df = 2)", "y ~ ns(a, 5)", "y ~ ns(a, knots = 0)", "y ~ ns(k, 4)",
  "y ~ ns(a, df = 4, intercept = TRUE)", "y ~ ns(a, 3, Boundary.knots = c(-1, 1)):h"
)

reference <- function(text) {
  frame <- model.frame(as.formula(text), train)
  terms <- terms(frame)
  X <- model.matrix(terms, frame)
  new_X <- model.matrix(terms, model.frame(terms, new, xlev = .getXlevels(terms, frame)))
  keep <- attr(X, "assign") > 0
  list(
    formula = jsonlite::unbox(text),
    intercept = jsonlite::unbox(!all(keep)),
    columns = colnames(X)[keep],
    term_of_column = attr(X, "assign")[keep] - 1,
    train = unname(X[, keep, drop = FALSE]),
    new = unname(new_X[, keep, drop = FALSE])
  )
}

write.csv(train, "train.csv", row.names = FALSE)
write.csv(new, "new.csv", row.names = FALSE)
lines <- sapply(formulas, \(text) jsonlite::toJSON(suppressWarnings(reference(text)), digits = I(13)))
writeLines(lines, "model_matrices.jsonl")
