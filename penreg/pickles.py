"""What a pickle from release 0.1.0 needs in order to open.

The classes whose fields have changed since then convert them in `__setstate__`. The pickles in
`tests/saved/pickles` hold every such layout.
"""


class Superseded:
    """Stands for a class that a pickle names and that is gone. Its owner makes the part again."""
