"""Population annealing, which weighs the modes that chains cannot cross, and gives log Z."""
