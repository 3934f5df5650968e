"""All that outlives a process: the JSON file of a model, the pickled record, and migrations.

The results know nothing of how they are stored. Importing this package tells them.
"""

from penreg.results.model import Model
from penreg.saved import json_file, record, released

Model._write = json_file.save
record.pickle_as_records()
released.open_released_pickles()
