"""Rewrites the list of operators in docs/onnx.md from the importer's table.

With --check, fails instead if the list is out of date.
"""

import re
import sys
import textwrap
from pathlib import Path

from tenon import _compiler

PAGE = Path(__file__).resolve().parent.parent / "docs" / "onnx.md"


def main() -> None:
    listing = textwrap.fill(", ".join(_compiler.onnx_operators()) + ".", 100)
    old = PAGE.read_text("utf-8")
    new = re.sub(r"(?s)(?<=operators\.py\. -->\n).*(?=<!-- End)", f"\n{listing}\n\n", old)
    if "--check" not in sys.argv:
        PAGE.write_text(new, "utf-8")
    elif new != old:
        sys.exit(f"{PAGE} is out of date: run scripts/operators.py")


if __name__ == "__main__":
    main()
