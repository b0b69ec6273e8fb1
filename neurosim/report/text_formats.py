"""A report's tables as Markdown, LaTeX and CSV, in which users' names stay text."""

import re
from collections.abc import Iterator, Sequence

from neurosim.report.cells import Cell, Table
from neurosim.report.document import Article
from neurosim.tables import line, printable

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    character: f"{{{character}}}" for character in "[]*"
}
_LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "`": r"\textasciigrave{}", "'": r"\textquotesingle{}"}
_LATEX |= {'"': r"\textquotedbl{}", "µ": r"\textmu{}", "×": r"$\times$", "−": "$-$", "²": "$^2$", "…": r"\ldots{}"}
_SHRUNK_TO_FIT = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}"
_LONG_TEXT = 30
_LONG_TABLE = 30


def is_numeric(table: Table, column: int) -> bool:
    return any(isinstance(row[column], Cell) for row in table.rows)


def csv(table: Table) -> str:
    """With the mark by which a spreadsheet knows UTF-8."""
    header, rows = table.values()
    return "\ufeff" + line(header) + "".join(map(line, rows))


def markdown(articles: Sequence[Article]) -> Iterator[str]:
    for article in articles:
        yield f"# {_markdown(article.title)}\n\n"
        for section in article.sections:
            yield f"## {_markdown(section.title)}\n\n"
            yield from (f"{_markdown(text)}\n\n" for text in section.lines)
            if section.facts:
                yield _markdown_table(Table("", ("", ""), list(section.facts)))
            if section.command:
                yield f"    {printable(section.command)}\n\n"
            yield from (f"### {_markdown(t.title)}\n\n{_markdown_table(t)}" for t in section.tables.values())
            yield from (f"{_markdown(text)}\n\n" for text in section.notes)


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>&|$~#]|^[-+=])", r"\\\1", printable(text))


def _markdown_table(table: Table) -> str:
    rule = ["--:" if is_numeric(table, column) else "---" for column in range(len(table.header))]
    rows = [map(_markdown, table.header), rule, *(map(_markdown, row) for row in table.rows)]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows) + "\n"


def latex(articles: Sequence[Article]) -> Iterator[str]:
    yield "% For \\input. It needs \\usepackage{booktabs,graphicx,longtable} and \\usepackage[T1]{fontenc}.\n"
    yield "% Names in letters other than Latin need XeLaTeX or LuaLaTeX, and a font that has them.\n\n"
    for article in articles:
        # LaTeX can hold back only so many tables.
        yield "" if article is articles[0] else "\\clearpage\n"
        for section in (section for section in article.sections if section.tables or section.facts):
            facts = [Table(section.title, ("", ""), list(section.facts))] if section.facts else []
            yield from (_latex_table(table, article.title) for table in (*facts, *section.tables.values()))
            yield from (f"{{\\footnotesize\\raggedright\\noindent {_latex(text)}\\par}}\n\n" for text in section.notes)


def _latex(text: str) -> str:
    """Braces keep hyphens and commas from joining into other marks."""
    return re.sub(r"([-,])(?=\1)", r"\1{}", "".join(_LATEX.get(letter, letter) for letter in printable(text)))


def _latex_table(table: Table, subject: str) -> str:
    columns = "".join(_latex_column(table, column) for column in range(len(table.header)))
    header, *rows = (" & ".join(map(_latex, row)) + " \\\\\n" for row in (table.header, *table.rows))
    head = "\\toprule\n" + (f"{header}\\midrule\n" if any(table.header) else "")
    caption = f"\\caption{{{_latex(f'{table.title}: {subject}')}}}"
    small, body = "\\footnotesize\\setlength{\\tabcolsep}{3pt}", f"{''.join(rows)}\\bottomrule\n"
    if len(rows) > _LONG_TABLE:
        start = f"\\begin{{longtable}}{{{columns}}}\n{caption} \\\\\n{head}\\endfirsthead\n{head}\\endhead\n"
        return f"{{{small}\n{start}{body}\\end{{longtable}}}}\n\n"
    tabular = f"\\begin{{tabular}}{{{columns}}}\n{head}{body}\\end{{tabular}}"
    return f"\\begin{{table}}[!htbp]\n\\centering{small}\n{caption}\n{_SHRUNK_TO_FIT}{{{tabular}}}\n\\end{{table}}\n\n"


def _latex_column(table: Table, column: int) -> str:
    """Columns of long text wrap, and share the line."""
    long = [
        i for i in range(len(table.header)) if any(len(row[i]) > _LONG_TEXT and " " in row[i] for row in table.rows)
    ]
    if column in long:
        return f"p{{{(0.78 if len(table.header) == 2 else 0.36) / len(long):.2f}\\linewidth}}"
    return "r" if is_numeric(table, column) else "l"
