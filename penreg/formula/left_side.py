"""Recognize a left side that adds columns where it was meant to list them."""

from penreg.formula.recipe import Recipe
from penreg.formula.syntax import Node


def refuse_summed_response(recipe: Recipe, family: str) -> None:
    """Refuse `a + b ~ x`. This is for families whose response may have several columns."""
    node = recipe.responses[0].node
    is_whole_side = node.label == recipe.response_name
    if not (is_whole_side and node.kind == "chain" and set(node.value) == {"+"}):
        return
    if sum(map(_reads_a_column, node.children)) > 1:
        columns = ", ".join(child.label for child in node.children)
        raise node.error(
            f"On the left side, + adds columns up, and family={family!r} would get only their sum. "
            f"Write cbind({columns}) for a column each, or I({node.label}) for the sum."
        )


def _reads_a_column(node: Node) -> bool:
    return node.kind == "name" or any(map(_reads_a_column, node.children))
