# Likelihood weighting in bnlearn. For each count, prints its seconds and then every marginal.
# Usage: Rscript bnlearn_marginals.R FILE COUNT,COUNT,... [VARIABLE STATE]...
suppressMessages(library(bnlearn))
arguments <- commandArgs(trailingOnly = TRUE)
net <- read.bif(arguments[1])
pairs <- matrix(arguments[-(1:2)], nrow = 2)
evidence <- setNames(as.list(pairs[2, ]), pairs[1, ])
unobserved <- setdiff(nodes(net), pairs[1, ])

for (n in as.integer(strsplit(arguments[2], ",")[[1]])) {
  start <- Sys.time()
  draws <- cpdist(net, nodes = unobserved, evidence = evidence, method = "lw", n = n, batch = n)
  seconds <- as.numeric(Sys.time() - start, units = "secs")
  weights <- attr(draws, "weights") / sum(attr(draws, "weights"))
  cat(seconds, unlist(lapply(draws, function(x) tapply(weights, x, sum, default = 0))), "\n")
}
