# Learns a structure with bnlearn under BDeu with an equivalent sample size of 1.
# Usage: Rscript structure.R CASES.csv REPLICATES. Prints "what seconds parent child value" with tabs.
suppressMessages(library(bnlearn))
arguments <- commandArgs(trailingOnly = TRUE)
cases <- read.csv(arguments[1], colClasses = "factor", check.names = FALSE)
show <- function(...) write.table(data.frame(...), sep = "\t", quote = FALSE, row.names = FALSE, col.names = FALSE)
processor_time <- function(expression) sum(system.time(expression)[1:2])
set.seed(0)

seconds <- processor_time(graph <- tabu(cases, score = "bde", iss = 1))
show("tabu", seconds, arcs(graph), score(graph, cases, type = "bde", iss = 1))

seconds <- processor_time(found <- boot.strength(
  cases, R = as.integer(arguments[2]), algorithm = "tabu", algorithm.args = list(score = "bde", iss = 1)
))
show("boot", seconds, found$from, found$to, found$strength * found$direction)
