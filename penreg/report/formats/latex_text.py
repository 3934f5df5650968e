"""Any text as ASCII that pdfLaTeX, XeLaTeX and LuaLaTeX set as written, with no package."""

import re
import unicodedata

#: For a letter that LaTeX has no command for, given its code point and its bytes. pdfLaTeX would
#: stop at one that the document has not set up, so there the code point stands in.
ANY_LETTER = r"\penregchar"
ANY_LETTER_DEFINITION = (
    rf"\providecommand{{{ANY_LETTER}}}[2]"
    r"{\ifdefined\Umathchar\symbol{\string"
    '"'
    r"#1}\else\ifcsname u8:\detokenize{#2}\endcsname#2\else{\tiny[#1]}\fi\fi}"
)

_TEXT_COMMANDS = {
    "\\": "textbackslash", "^": "textasciicircum", "~": "textasciitilde", "<": "textless",
    ">": "textgreater", "|": "textbar", "`": "textasciigrave", "'": "textquotesingle",
    "ß": "ss", "æ": "ae", "Æ": "AE", "œ": "oe", "Œ": "OE", "ø": "o", "Ø": "O", "ł": "l", "Ł": "L",
    "ı": "i", "–": "textendash", "—": "textemdash", "‘": "textquoteleft", "’": "textquoteright",
    "“": "textquotedblleft", "”": "textquotedblright", "…": "dots", "°": "textdegree",
    "€": "texteuro", "£": "pounds", "¥": "textyen", "§": "S", "‰": "textperthousand",
}  # fmt: skip
# LaTeX's default font encoding lacks these.
_T1_COMMANDS = {
    "ð": "dh", "Ð": "DH", "þ": "th", "Þ": "TH", "đ": "dj", "Đ": "DJ", "ŋ": "ng", "Ŋ": "NG",
    "«": "guillemotleft", "»": "guillemotright", "‹": "guilsinglleft", "›": "guilsinglright",
    "‚": "quotesinglbase", "„": "quotedblbase",
}  # fmt: skip
_GREEK = (
    r"\alpha \beta \gamma \delta \varepsilon \zeta \eta \theta \iota \kappa \lambda \mu \nu \xi o "
    r"\pi \rho \varsigma \sigma \tau \upsilon \varphi \chi \psi \omega "
    r"\Gamma \Delta \Theta \Lambda \Xi \Pi \Sigma \Upsilon \Phi \Psi \Omega"
)
_MATHEMATICS = {
    **dict(zip("αβγδεζηθικλμνξοπρςστυφχψωΓΔΘΛΞΠΣΥΦΨΩ", _GREEK.split(), strict=True)),
    "\N{MICRO SIGN}": r"\mu", "≤": r"\leq", "≥": r"\geq", "≠": r"\neq", "≈": r"\approx",
    "±": r"\pm", "×": r"\times", "−": "-", "·": r"\cdot", "∞": r"\infty", "√": r"\surd",
    "→": r"\rightarrow", "←": r"\leftarrow",
}  # fmt: skip
_SCRIPTED = "0123456789+-"
_REPLACEMENTS = {
    **{letter: f"\\{letter}" for letter in "{}$&#_%"},
    **{letter: f"\\{name}{{}}" for letter, name in _TEXT_COMMANDS.items()},
    **{letter: rf"\UseTextSymbol{{T1}}{{\{name}}}" for letter, name in _T1_COMMANDS.items()},
    **{letter: f"${command}$" for letter, command in _MATHEMATICS.items()},
    **{letter: f"$^{{{one}}}$" for letter, one in zip("⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻", _SCRIPTED, strict=True)},
    **{letter: f"$_{{{one}}}$" for letter, one in zip("₀₁₂₃₄₅₆₇₈₉₊₋", _SCRIPTED, strict=True)},
    **{
        letter: rf"\UseTextAccent{{T1}}{{\k}}{{{base}}}"
        for letter, base in zip("ąĄęĘįĮųŲǫǪ˛", [*"aAeEiIuUoO", ""], strict=True)
    },
    '"': r"\texttt{\char34}",
    "\N{NO-BREAK SPACE}": "~",
}
_ACCENTS = {
    "\u0300": "`", "\u0301": "'", "\u0302": "^", "\u0303": "~", "\u0304": "=", "\u0306": "u",
    "\u0307": ".", "\u0308": '"', "\u030a": "r", "\u030b": "H", "\u030c": "v", "\u0323": "d",
    "\u0327": "c",
}  # fmt: skip
_PIECE = re.compile(r"(?<=[A-Za-z])'[A-Za-z]|.", re.DOTALL)
# Pairs that a font would join into one sign, and spaces that TeX would merge.
_JOINED = re.compile(r"([-, ])(?=\1)")


def escape(content: str) -> str:
    content = unicodedata.normalize("NFC", content)
    escaped = _JOINED.sub(r"\1{}", "".join(map(_piece, _PIECE.findall(content))))
    # At the start of a row, either would be read as an option of the \\ before it.
    return "{}" + escaped if escaped.startswith(("[", "*")) else escaped


def _piece(letter: str) -> str:
    """An apostrophe within a word comes with the next letter, and stays as it is."""
    if letter in _REPLACEMENTS:
        return _REPLACEMENTS[letter]
    if letter.isascii():
        return letter
    base, *marks = list(unicodedata.normalize("NFD", letter))
    if base.isascii() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{base}}}"
    encoded = "".join(f"^^{byte:02x}" for byte in letter.encode(errors="surrogatepass"))
    return f"{ANY_LETTER}{{{ord(letter):04X}}}{{{encoded}}}"
