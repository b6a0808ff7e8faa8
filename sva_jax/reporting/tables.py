"""A table's text in each format. Names from users stay text in all of them."""

import csv
import html
import io
import re
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

Table = list[list[str]]  # its first row is the header

_MOST_LATEX_LINES, _COLUMN_CHARACTERS = 44, 54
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


def markdown_table(table: Table, text_columns: int) -> str:
    header, *rows = ([markdown_text(cell) for cell in row] for row in table)
    rule = ["---" if column < text_columns else "--:" for column in range(len(header))]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def latex_text(text: str) -> str:
    return re.sub("-(?=-)", "-{}", one_line(text).translate(str.maketrans(_LATEX)))  # not a dash


def latex_table(table: Table, text_columns: int, caption: str, label: str) -> str:
    """As wide as the page. One that would not fit on it is split."""
    names, *body = ([*map(latex_text, row)] for row in table)
    # A header of two lines keeps the table narrow, and so its type large.
    header = [name if "=" in name else _stacked(name) for name in names]
    alignment = "l" * text_columns + "r" * (len(names) - text_columns)
    return _floats("table*", alignment, header, [[_latex_row(r)] for r in body], caption, label)


def compact_latex_table(
    header: list[str], groups: dict[str, Table], caption: str, label: str
) -> str:
    """For one column of a paper. Each group has a heading, and its last row is bold."""
    blocks = [
        [
            *(
                rf"\multicolumn{{{len(header)}}}{{l}}{{\emph{{{latex_text(line)}}}}} \\"
                for line in textwrap.wrap(heading, _COLUMN_CHARACTERS)
            ),
            *(_latex_row(map(latex_text, row)) for row in rows),
            _latex_row(rf"\textbf{{{latex_text(cell)}}}" for cell in last) + "[2pt]",
        ]
        for heading, (*rows, last) in groups.items()
    ]
    names, alignment = list(map(latex_text, header)), "l" + "r" * (len(header) - 1)
    return _floats("table", alignment, names, blocks, caption, label)


def _stacked(name: str) -> str:
    return r"\shortstack{" + name.replace(" ", r"\\", 1) + "}"


def _latex_row(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _floats(
    kind: str, alignment: str, header: list[str], blocks: list[list[str]], caption: str, label: str
) -> str:
    pages: list[list[str]] = []
    for block in blocks:  # whose lines stay together
        if not pages or len(pages[-1]) + len(block) > _MOST_LATEX_LINES:
            pages.append([])
        pages[-1] += block

    def one(page: int, lines: list[str]) -> str:
        title = rf"\caption{{{latex_text(caption)}}}\label{{{label}}}\smallskip"
        return "\n".join([
            rf"\begin{{{kind}}}\centering\small",
            rf"Table~\ref{{{label}}}, continued\par\smallskip" if page else title,
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{alignment}}}",
            *(r"\toprule", _latex_row(header), r"\midrule"),
            *lines,
            r"\bottomrule",
            r"\end{tabular}}",
            rf"\end{{{kind}}}",
        ])  # fmt: skip

    return "\n\n".join(one(*page) for page in enumerate(pages))


def html_table(table: Table, text_columns: int) -> str:
    def line(tag: str, row: list[str]) -> str:
        starts = [f"<{tag} class=text>"] * text_columns + [f"<{tag}>"] * (len(row) - text_columns)
        cells = (f"{a}{html.escape(cell)}</{tag}>" for a, cell in zip(starts, row, strict=True))
        return f"<tr>{''.join(cells)}</tr>"

    body = "\n".join(line("td", row) for row in table[1:])
    return f"<table><thead>{line('th', table[0])}</thead>\n<tbody>{body}</tbody></table>"
