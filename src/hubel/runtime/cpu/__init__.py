"""Optional CPU kernels. They compute the same values as the default ones, in less time."""
