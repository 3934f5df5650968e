"""Time penreg beside its peers (`run`, `render`) and against its own targets (`overheads`)."""
