"""A table's text in each format. Names from users stay text in all of them."""

import csv
import html
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

Table = list[list[str]]  # its first row is the header

TEXT_COLUMNS = 2
_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{character: "{" + character + "}" for character in "[]*"},  # after \\ they would be options
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"},
}


def one_line(text: str) -> str:
    return " ".join(text.split())


def csv_text(rows: Iterable[Sequence[Any]]) -> str:
    def as_text(cell: Any) -> Any:  # a spreadsheet would run these as formulas
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(as_text, row) for row in rows)
    return text.getvalue()


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|#$~&])", r"\\\1", one_line(text))


def markdown_table(table: Table) -> str:
    header, *rows = ([markdown_text(cell) for cell in row] for row in table)
    rule = ["---" if column < TEXT_COLUMNS else "--:" for column in range(len(header))]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def latex_text(text: str) -> str:
    return re.sub("-(?=-)", "-{}", one_line(text).translate(str.maketrans(_LATEX)))  # not a dash


def latex_table(table: Table, caption: str) -> str:
    names, *body = ([*map(latex_text, row)] for row in table)
    # A header of two lines keeps the table narrow, and so its type large.
    stacked = [r"\shortstack{" + name.replace(" ", r"\\", 1) + "}" for name in names]
    header, *rows = (" & ".join(row) + r" \\" for row in (stacked, *body))
    alignment = "l" * TEXT_COLUMNS + "r" * (len(table[0]) - TEXT_COLUMNS)
    return "\n".join([
        r"\begin{table*}",
        rf"\caption{{{latex_text(caption)}}}\smallskip",
        rf"\resizebox{{\textwidth}}{{!}}{{\begin{{tabular}}{{{alignment}}}",
        *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}}",
        r"\end{table*}",
    ])  # fmt: skip


def html_table(table: Table) -> str:
    def line(tag: str, row: list[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row) + "</tr>"

    body = "\n".join(line("td", row) for row in table[1:])
    return f"<table><thead>{line('th', table[0])}</thead>\n<tbody>{body}</tbody></table>"
