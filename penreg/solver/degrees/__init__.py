"""What the curvature at a solution tells: its degrees of freedom, and the gain that is left."""
