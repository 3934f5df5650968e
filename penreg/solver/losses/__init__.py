"""The loss as a function of the solver's variables: column j for output k is `j * outputs + k`."""
