"""Networks with continuous or custom nodes, and sequences of them."""
