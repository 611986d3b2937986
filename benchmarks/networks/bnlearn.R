# Times bnlearn's samplers, and prints "seconds rows" for the best of three runs.
# Usage: Rscript bnlearn.R FILE JOB..., each job "forward|lw|ls N [VARIABLE STATE]..." with tabs.
suppressMessages(library(bnlearn))
arguments <- commandArgs(trailingOnly = TRUE)
net <- read.bif(arguments[1])
labels <- nodes(net)

timed <- function(run) {
  best <- Inf
  for (attempt in 1:3) {
    invisible(gc())
    start <- Sys.time()
    rows <- nrow(run())
    best <- min(best, as.numeric(Sys.time() - start, units = "secs"))
  }
  cat(best, rows, "\n")
}

# One batch, because cpdist is many times slower when it has to join batches.
for (job in strsplit(arguments[-1], "\t", fixed = TRUE)) {
  n <- as.integer(job[2])
  pairs <- matrix(job[-(1:2)], nrow = 2)
  evidence <- setNames(as.list(pairs[2, ]), pairs[1, ])
  condition <- paste(sprintf("(`%s` == '%s')", pairs[1, ], pairs[2, ]), collapse = " & ")
  timed(switch(job[1],
    forward = function() rbn(net, n),
    lw = function() cpdist(net, nodes = labels, evidence = evidence, method = "lw", n = n, batch = n),
    ls = function() {
      eval(parse(text = sprintf("cpdist(net, nodes = labels, evidence = %s, method = 'ls', n = n, batch = n)", condition)))
    }
  ))
}
