"""Fixed effects and random intercepts: an intercept for each level, profiled out of the loss."""
