"""Check what users pass, other than formulas: options, arrays and values per row."""
