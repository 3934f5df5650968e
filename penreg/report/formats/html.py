"""HTML, for a notebook or a page. It sets no colour, so it follows a light or a dark theme."""

import html

from penreg.report.grid import Column, Grid, Page, groups

_TABLE = "border-collapse:collapse;margin:0.8em 0 0.3em;color:inherit;width:auto;table-layout:auto"
_OUTER_RULES = "border-top:2px solid;border-bottom:2px solid"
_CELL = "padding:0.15em 0.6em;vertical-align:top"
_NAME = "white-space:pre-wrap;font-weight:normal"
_NUMBER = "white-space:pre;font-family:monospace,monospace"


def escape(content: str) -> str:
    """The result is ASCII, so it reads the same whatever encoding a page declares."""
    return html.escape(content).encode("ascii", "xmlcharrefreplace").decode()


def page(content: Page) -> str:
    # The classes stop a notebook from reading $...$ as mathematics.
    lines = ['<div class="tex2jax_ignore mathjax_ignore">']
    if content.title:
        lines.append(f"<h4>{escape(content.title)}</h4>")
    if content.facts:
        style = f"text-align:left;{_CELL}"
        lines.append(f'<table style="{_TABLE}">')
        lines += [
            f'<tr><th scope="row" style="{style}">{escape(label)}</th>'
            f'<td style="{style}">{escape(value)}</td></tr>'
            for label, value in content.facts
        ]
        lines.append("</table>")
    for grid in content.grids:
        lines += _table(grid)
    lines += [f"<p><i>Note:</i> {escape(note)}</p>" for note in content.notes]
    return "\n".join([*lines, "</div>", ""])


def _table(grid: Grid) -> list[str]:
    lines = [f'<div style="overflow-x:auto"><table style="{_TABLE};{_OUTER_RULES}">']
    if grid.caption:
        style = "caption-side:top;text-align:left;font-weight:bold;color:inherit;padding:0.3em 0"
        lines.append(f'<caption style="{style}">{escape(grid.caption)}</caption>')
    everything = grid.row_names + grid.columns
    lines.append('<thead style="border-bottom:1px solid">')
    if any(column.group for column in everything):
        lines.append(f"<tr>{''.join(map(_group, groups(everything)))}</tr>")
    headers = [
        f'<th scope="col" style="text-align:{column.side};{_CELL}">{escape(column.header)}</th>'
        for column in everything
    ]
    lines += [f"<tr>{''.join(headers)}</tr>", "</thead>", "<tbody>"]
    cells = [*map(_row_names, grid.row_names), *map(_cells, grid.columns)]
    for position, row in enumerate(zip(*cells, strict=True)):
        rule = ' style="border-top:1px solid"' if position in grid.rules else ""
        lines.append(f"<tr{rule}>{''.join(row)}</tr>")
    lines.append("</tbody></table></div>")
    remarks = [f'<p style="margin:0"><small>{escape(one)}</small></p>' for one in grid.remarks]
    return lines + remarks


def _group(columns: list[Column]) -> str:
    if not columns[0].group:
        return f'<td colspan="{len(columns)}"></td>'
    # A rule on the inner element leaves a gap between neighbouring groups.
    label = f'<div style="border-bottom:1px solid">{escape(columns[0].group)}</div>'
    return f'<th colspan="{len(columns)}" style="text-align:center;{_CELL}">{label}</th>'


def _row_names(column: Column) -> list[str]:
    style = f"text-align:left;{_CELL};{_NAME}"
    return [f'<th scope="row" style="{style}">{escape(cell)}</th>' for cell in column.cells]


def _cells(column: Column) -> list[str]:
    style = f"text-align:{column.side};{_CELL};{_NAME if column.side == 'left' else _NUMBER}"
    return [f'<td style="{style}">{escape(cell)}</td>' for cell in column.cells]
