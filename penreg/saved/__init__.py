"""All that outlives a process: the JSON file of a model, the pickled record, and migrations."""
