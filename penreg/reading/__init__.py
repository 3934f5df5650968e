"""Read what users pass, once for every entry point: containers, levels, numbers and labels."""
