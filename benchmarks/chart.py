"""The README's chart: a panel of bars for each measure, on a logarithmic scale."""

import math
from xml.sax.saxutils import escape

PANELS = ("step, mean", "first mask, median", "request, mean")
_LABELS, _PANEL, _BAR, _ROW, _TOP = 150, 230, 160, 24, 62


def draw(ratios, title):
    """`ratios[peer][measure]` is the peer's time over guiderail's."""
    rows = {"guiderail": dict.fromkeys(PANELS, 1.0), **ratios}
    width, height = _LABELS + _PANEL * len(PANELS), _TOP + _ROW * len(rows) + 28
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        'font-family="sans-serif" font-size="13" fill="#222">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
        _text(10, 22, title, 'font-size="15" font-weight="bold"'),
        _text(10, height - 10, "Logarithmic bars; shorter is faster.", 'font-size="11" fill="#666"'),
    ]
    parts += [_text(10, _TOP + _ROW * row + 13, name) for row, name in enumerate(rows)]
    for column, measure in enumerate(PANELS):
        left = _LABELS + _PANEL * column
        values = [figures[measure] for figures in rows.values()]
        low, high = min(values) / 1.5, max(values)
        parts.append(_text(left, _TOP - 10, measure, 'font-weight="bold"'))
        for row, value in enumerate(values):
            top, length = _TOP + _ROW * row, round(_BAR * math.log(value / low) / math.log(high / low))
            colour = "#9aa5b1" if row else "#0b7a53"
            parts.append(f'<rect x="{left}" y="{top}" width="{length}" height="17" fill="{colour}"/>')
            parts.append(_text(left + length + 5, top + 13, f"{value:,.{int(value < 10)}f}×"))
    return "\n".join([*parts, "</svg>\n"])


def _text(x, y, text, style=""):
    return f'<text x="{x}" y="{y}" {style}>{escape(text)}</text>'
