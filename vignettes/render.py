"""Run the vignettes and the README's example, and write their output and figures into the docs.

Usage: python vignettes/render.py [name ...]
"""

import contextlib
import io
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import jupytext
import matplotlib.pyplot as plt
from PIL import Image

ROOT = Path(__file__).resolve().parents[1]
PAGES = ROOT / "docs" / "vignettes"
FIGURES = PAGES / "figures"
SCRIPTS = sorted(path for path in (ROOT / "vignettes").glob("*.py") if path.stem != "render")
README_EXAMPLE = re.compile(r"```python\n(?P<code>.*?)```\s+```text\n(?P<output>.*?)```", re.DOTALL)

Figures = dict[str, Image.Image]


def run(code: str, namespace: dict[str, Any]) -> tuple[str, list[Image.Image]]:
    """Return what the code prints, and the figures that it draws."""
    plt.switch_backend("agg")
    plt.close("all")
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(code, namespace)
    images = []
    for number in plt.get_fignums():
        plt.figure(number).savefig(png := io.BytesIO(), dpi=90)
        images.append(Image.open(png).convert("RGB"))
    plt.close("all")
    return "".join(f"{line.rstrip()}\n" for line in printed.getvalue().splitlines()), images


def render(script: Path) -> tuple[str, Figures]:
    """Run a vignette, and return its page and its figures by file name."""
    parts, namespace = [], {"__name__": "__main__"}
    figures: Figures = {}
    for cell in jupytext.read(script, fmt="py:percent").cells:
        if cell.cell_type == "markdown":
            parts.append(cell.source.replace("](../docs/", "](../"))
        elif cell.source != "plt.show()":
            output, images = run(cell.source, namespace)
            parts.append(f"```python\n{cell.source}\n```")
            if output:
                parts.append(f"```text\n{output}```")
            for image in images:
                name = f"{script.stem}-{len(figures) + 1}.png"
                figures[name] = image
                parts.append(f"![{cell.metadata['title']}](figures/{name})")
    source = f"[vignettes/{script.name}](../../vignettes/{script.name})"
    parts.append(f"---\n\nThis page is the output of {source}.")
    return "\n\n".join(parts) + "\n", figures


def render_readme() -> tuple[str, Figures]:
    """Run the README's first example, and return the README with its output."""
    text = (ROOT / "README.md").read_text(encoding="utf-8")
    example = README_EXAMPLE.search(text)
    output, (image,) = run(example["code"], {})
    start, end = example.span("output")
    return text[:start] + output + text[end:], {"readme-1.png": image}


def write(page: Path, text: str, figures: Figures) -> None:
    for stale in FIGURES.glob(f"{page.stem.lower()}-*.png"):
        stale.unlink()
    for name, image in figures.items():
        image.quantize(method=Image.Quantize.MAXCOVERAGE).save(FIGURES / name, optimize=True)
    page.write_text(text, encoding="utf-8")
    print(page.relative_to(ROOT))


def main(names: list[str]) -> None:
    scripts = [ROOT / "vignettes" / f"{Path(name).stem}.py" for name in names] or SCRIPTS
    FIGURES.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for script in scripts:
            write(PAGES / f"{script.stem}.md", *render(script))
        write(ROOT / "README.md", *render_readme())


if __name__ == "__main__":
    main(sys.argv[1:])
