# Writes R's model.matrix for formulas that are drawn at random: expressions, and sums of terms.
# Run in this folder: Rscript make_generated.R [how many of each]
count <- as.integer(c(commandArgs(TRUE), 200)[1])

set.seed(2)
n <- 16
data <- data.frame(
  y = round(rnorm(n), 2),
  a = c(0.15, 0.25, 0.35, -0.15, 2.5, -1.5, 0, round(rnorm(n - 7), 2)),
  b = c(1000, 8, round(rexp(n - 2) * 10, 3)),
  k = sample(rep_len(c(0, 1, 2, 3, 10), n)),
  g = factor(rep_len(c("u", "v", "w"), n)),
  h = factor(rep(c("no", "yes"), each = n / 2)),
  o = ordered(sample(rep_len(c("low", "mid", "top"), n)), c("top", "mid", "low")),
  word = sample(rep_len(c("TRUE", "FALSE", "1"), n)),
  flag = rep_len(c(TRUE, FALSE), n),
  day = as.Date("2021-01-01") + sample(400, n)
)
options(contrasts = c("contr.treatment", "contr.treatment"))

# In a rule, <name> stands for any expansion of that name. The first `leaves` rules end the descent.
grammar <- list(
  number = list(leaves = 3, rules = c(
    "a", "b", "k", "(<number> + <any>)", "<number> - <constant>", "<number> * <any>",
    "-<number>", "<number> / 4", "(<number>)^2", "2^-k", "(<number>) %% 3", "(<number>) %/% 2",
    "a %% 0.5", "-k %% 3", "round(<number>)", "round(<number>, 1)", "round(<number>, digits = 2)",
    "round(<number>, -1)", "signif(<number>, 2)", "floor(log(b, 10))", "ceiling(log(b, base = 2))",
    "log(b, 3)", "trunc(<number>)", "sign(<any>)", "abs(<any>)", "as.integer(<any>)",
    "as.numeric(<any>)", "as.integer(<factor>)", "as.numeric(o)", "as.numeric(g)",
    "as.numeric(as.character(k))", "pmin(<number>, <any>, <constant>)", "pmax(<number>, <any>)",
    "ifelse(<truth>, <number>, <constant>)", "ifelse(<truth>, <truth>, 0)",
    "ifelse(k, <number>, <any>)", "as.numeric(day)", "as.numeric(day - min(day))",
    "as.numeric(day - as.Date('2021-03-01'), units = 'weeks')",
    "as.numeric(difftime(day, as.Date('2021-03-01'), units = 'days'))", "plogis(a)", "pnorm(a)",
    "lgamma(b)", "atan2(a, b)", "(<number> - median(<number>))", "a / IQR(b)", "a / var(k)",
    "(a - quantile(<number>, 0.3))", "cut(b, 3, labels = FALSE)", "base::sqrt(b)"
  )),
  constant = list(leaves = 7, rules = c("0", "1", "2", "0.5", "3L", "TRUE", "1e1")),
  any = list(leaves = 2, rules = c("k", "flag", "<number>", "(<truth>)")),
  list = list(leaves = 12, rules = c(
    "1", "TRUE", "1:2", "(1:2 + 1)", "3:1", "c(0, 10)", "c(TRUE, 3)", "seq(0, 10, by = 2)",
    "(2 * 0:1)", "c('1', '10')", "seq(1, 3, length.out = 2)", "-1:1"
  )),
  truth = list(leaves = 1, rules = c(
    "flag", "!<truth>", "<truth> & <truth>", "<truth> | <truth>", "xor(<truth>, <truth>)",
    "<number> > <constant>", "<number> <= <any>", "<any> == <constant>", "<any> != <any>",
    "(<truth>) == 'TRUE'", "(<truth>) != 'FALSE'", "word == (<truth>)", "word == TRUE", "word == 1",
    "k == '2'", "flag == T", "g == 'v'", "g != 'u'", "(<any>) %in% <list>", "word %in% <list>",
    "flag %in% 'TRUE'", "g %in% c('u', 'w')", "factor(k) %in% <list>", "o >= 'mid'", "'mid' > o",
    "o < 'low'", "ordered(k) > 2", "factor(g, levels = c('w', 'u', 'v'), ordered = TRUE) <= 'u'",
    "ifelse(<truth>, TRUE, FALSE)", "ifelse(<truth>, <truth>, F)", "as.logical(<number>)",
    "day >= '2021-06-01'", "day + 30 < as.Date('2021-06-01')", "is.na(<number>)"
  )),
  factor = list(leaves = 3, rules = c(
    "g", "h", "o", "factor(k)", "as.factor(<truth>)", "factor(<factor>)", "factor(round(a))",
    "factor(as.character(k))", "relevel(factor(k), 2)", "relevel(factor(k), ref = '2')",
    "relevel(g, 3)", "relevel(factor(flag), 'TRUE')", "factor(flag, levels = c(TRUE, FALSE))",
    "factor(g, labels = c('z', 'y', 'x'))", "factor(g, labels = c('z', 'y', 'z'))",
    "factor(ifelse(<truth>, 'up', 'down'))", "cut(<number>, 3)", "cut(<number>, 2, right = FALSE)",
    "cut(<number>, c(Inf, 1, -Inf))", "cut(b, quantile(b), include.lowest = TRUE)",
    "cut(a, quantile(a, probs = seq(0, 1, 0.2)), include.lowest = TRUE)",
    "cut(k, unique(quantile(k, 0:10 / 10)), include.lowest = TRUE)",
    "interaction(<factor>, h, drop = TRUE)", "interaction(h, flag, g, drop = TRUE)"
  )),
  term = list(leaves = 5, rules = c(
    "I(<number>)", "I(<truth>)", "<factor>", "g + I(<truth>):g", "0 + I(<truth>)"
  )),
  terms = list(leaves = 5, rules = c(
    "a", "b", "g", "h", "flag", "<terms> + <terms>", "<terms> + <terms>", "<terms>:<terms>",
    "<terms> * <terms>", "<terms> / <terms>", "<terms> %in% <terms>", "(<terms> + <terms>)",
    "(<terms> + <terms>)^2", "<terms> - <terms>", "(<terms> - 1)"
  )),
  right = list(leaves = 5, rules = c(
    "<terms>", "<terms> + <terms>", "<terms> * <terms>", "0 + <terms>", "<terms> + <terms> - 1"
  ))
)

draw <- function(name, depth) {
  rules <- grammar[[name]]$rules
  text <- sample(if (depth > 0) rules else head(rules, grammar[[name]]$leaves), 1)
  while (length(slot <- regmatches(text, regexpr("<[a-z]+>", text)))) {
    text <- sub(slot, draw(gsub("[<>]", "", slot), depth - 1), text, fixed = TRUE)
  }
  text
}

# NULL if rows are lost, if no term is left, or if a factor has one level, which penreg leaves out.
reference <- function(right) {
  text <- paste("y ~", right)
  frame <- model.frame(as.formula(text), data, drop.unused.levels = TRUE)
  if (nrow(frame) < n || any(sapply(frame, \(x) !is.numeric(x) && length(unique(x)) < 2))) {
    return(NULL)
  }
  X <- model.matrix(terms(frame), frame)
  keep <- attr(X, "assign") > 0
  if (!any(keep)) return(NULL)
  jsonlite::toJSON(digits = I(13), list(
    formula = jsonlite::unbox(text),
    intercept = jsonlite::unbox(!all(keep)),
    term_of_column = attr(X, "assign")[keep] - 1,
    columns = unname(t(X[, keep, drop = FALSE]))
  ))
}

rights <- unique(c(
  "a:g + g:h", "g:h", "0 + a + a:g", "(flag + b * g)^2", "relevel(factor(k), 2)", "round(a, 1)",
  "I(flag == 'TRUE')", "I(flag %in% 1)", "I(k %in% (1:2 + 1))", "floor(log(b, 10))",
  "0 + ifelse(flag, TRUE, FALSE):g", "splines::ns(a, knots = quantile(a, c(.33, .66)))",
  "splines::bs(a, 4, Boundary.knots = range(a) + c(-1, 1))", "cut(a, 4)", "interaction(g, h)",
  "as.integer(a)", "as.numeric(day)", "I(o >= 'mid')", "pmin(a, b, k)", "splines::ns(day, 2)",
  replicate(count, draw("term", 4)), replicate(count, draw("right", 3))
))
lines <- lapply(rights, \(right) tryCatch(suppressWarnings(reference(right)), error = \(e) NULL))
write.csv(data, "generated.csv", row.names = FALSE)
writeLines(unlist(lines), "generated.jsonl")
