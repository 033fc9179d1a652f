"""The Python programs in the manual."""

import re


def programs(root):
    """Returns, by the page's name, the Python blocks of each page that has any, joined in order."""
    found = {}
    for page in [root / "README.md", *sorted(root.glob("docs/*.md"))]:
        blocks = re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
        if blocks:
            found[page.stem] = "\n".join(blocks)
    return found


def run(name, program):
    exec(compile(program, name, "exec"), {"__name__": "manual"})
