"""Pieces of Markdown."""

import textwrap


def paragraphs(*blocks):
    wrapped = (block if block.startswith("|") else _wrap(block) for block in blocks)
    return "\n\n".join(wrapped)


def _wrap(text):
    return textwrap.fill(" ".join(text.split()), 125, break_long_words=False, break_on_hyphens=False)


def table(header, rows):
    lines = [f"| {' | '.join(map(str, row))} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def error(ours, theirs):
    return f"{100 * (ours / theirs - 1):+z.1f} %".replace("-", "−")


def verdict(met):
    return "met" if met else "**missed**"


def compared(ours, theirs, tolerance):
    """The last two cells of a row."""
    return error(ours, theirs), verdict(abs(ours / theirs - 1) <= tolerance)
