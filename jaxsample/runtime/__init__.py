"""How kernels are run: compilation, devices, threads, hosts, progress and checkpoints."""
