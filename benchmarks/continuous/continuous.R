# Times bnlearn on a linear-Gaussian network, and prints the seconds of the best of three runs:
# for each count, rbn and then likelihood weighting with the last node seen at 0.
# Usage: Rscript continuous.R FILE COUNT..., where each line of FILE is
# "name intercept sd [parent slope]...".
suppressMessages(library(bnlearn))
arguments <- commandArgs(trailingOnly = TRUE)
lines <- strsplit(readLines(arguments[1]), " ", fixed = TRUE)
labels <- sapply(lines, `[`, 1)
slopes <- lapply(lines, function(line) matrix(line[-(1:3)], nrow = 2))

graph <- empty.graph(labels)
arcs(graph) <- do.call(rbind, Map(function(to, own) cbind(own[1, ], rep(to, ncol(own))), labels, slopes))
nodes <- Map(function(line, own) {
  coefficients <- setNames(as.numeric(c(line[2], own[2, ])), c("(Intercept)", own[1, ]))
  list(coef = coefficients, sd = as.numeric(line[3]))
}, lines, slopes)
net <- custom.fit(graph, setNames(nodes, labels))
evidence <- setNames(list(0), tail(labels, 1))

timed <- function(run) {
  best <- Inf
  for (attempt in 1:3) {
    invisible(gc())
    start <- Sys.time()
    run()
    best <- min(best, as.numeric(Sys.time() - start, units = "secs"))
  }
  best
}

for (n in as.integer(arguments[-1])) {
  cat(
    timed(function() rbn(net, n)),
    timed(function() cpdist(net, nodes = labels, evidence = evidence, method = "lw", n = n)),
    "\n"
  )
}
