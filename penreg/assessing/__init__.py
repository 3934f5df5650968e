"""Compare predictions with the responses of held-out rows: measures, intervals and bins."""
