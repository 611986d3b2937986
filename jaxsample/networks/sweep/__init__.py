"""The loop that draws variables from tables, which the discrete samplers share."""
