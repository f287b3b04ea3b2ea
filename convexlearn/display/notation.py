"""Mathematical notation in Unicode and LaTeX at once, with parentheses inserted by precedence."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

# Precedence levels, lowest first: a + b, a∘b, Σa, ab, a², a.
SUM, ELEMENTWISE, PREFIX, PRODUCT, POWER, ATOM = range(6)

GREEK_NAMES = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon "
    "phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
)
GREEK = dict(zip(GREEK_NAMES.split(), "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ", strict=True))
GREEK_LATEX = {letter: rf"{{\{name.replace('epsilon', 'varepsilon')}}}" for name, letter in GREEK.items()}
SUBSCRIPTS = dict(zip("0123456789ijklmnprst+−,:", "₀₁₂₃₄₅₆₇₈₉ᵢⱼₖₗₘₙₚᵣₛₜ₊₋,:", strict=True))
SUPERSCRIPTS = str.maketrans("0123456789−×", "⁰¹²³⁴⁵⁶⁷⁸⁹⁻ˣ")
# These are set outside \text{}, because MathJax and KaTeX disagree about escapes inside it.
LATEX_ESCAPES = {character: "\\" + character for character in "#$%&_{}"} | {
    "\\": r"\backslash",
    "^": r"\wedge",
    "~": r"\sim",
    "<": r"\lt",
    ">": r"\gt",
    "|": r"\vert",
}
# pdfLaTeX has no Greek letters in text mode.
_MATH_MODE_CHARACTERS = LATEX_ESCAPES | GREEK_LATEX | {"…": r"\dots"}
_MATH_MODE_PATTERN = re.compile(f"([{re.escape(''.join(_MATH_MODE_CHARACTERS))}])")
_NAME_PATTERN = re.compile(
    rf"({'|'.join([*GREEK, *GREEK_LATEX])}|[A-Za-z])"
    # Digits or one word may follow any letter, and any text may follow the name of a Greek letter.
    r"(?:_?([0-9]+)|_(?!star$)([A-Za-z0-9]+|(?<=[a-z]{2}_).+?))?(_star|\*)?"
)


@dataclass(frozen=True)
class Formula:
    """A formula in both notations. The sign is stored separately, so that a + (−b) prints as a − b."""

    text: str
    latex: str
    precedence: int = ATOM
    negative: bool = False
    #: Whether it contains a multi-letter name, which juxtaposition would make ambiguous.
    has_word: bool = False
    #: Whether it ends in a subscript, so that another subscript needs parentheses.
    has_subscript: bool = False
    #: The signed summands, if it is a sum.
    terms: tuple[Formula, ...] = ()

    def __neg__(self) -> Formula:
        if not self.negative and self.terms and self.terms[0].negative:
            return format_sum(-term for term in self.terms)
        return replace(self, negative=not self.negative)

    def __abs__(self) -> Formula:
        return replace(self, negative=False)

    def drop_sign(self) -> Formula:
        """Return the formula or its negation, whichever has no leading minus: the argument of an even function."""
        return -abs(self) if self.terms and self.terms[0].negative else abs(self)

    def as_operand(self, precedence: int = SUM) -> Formula:
        """Return the formula with its sign written out, in parentheses if its precedence is below `precedence`."""
        signed = self
        if self.negative:
            signed = fill_template("−{}", "{-}{}", abs(self).as_operand(ELEMENTWISE), precedence=SUM)
        return fill_template("({})", r"\left({}\right)", signed) if signed.precedence < precedence else signed


def fill_template(text: str, latex: str, *parts: Formula, precedence: int = ATOM) -> Formula:
    """Substitute `parts` for each `{}` in both templates. Other braces are literal."""
    texts, latexes = (part.as_operand().text for part in parts), (part.as_operand().latex for part in parts)
    return Formula(
        re.sub(r"\{\}", lambda _: next(texts), text),
        re.sub(r"\{\}", lambda _: next(latexes), latex),
        precedence,
    )


def join_formulas(parts: Iterable[Formula], separator: str = ",") -> Formula:
    """Return the parts as a list."""
    signed = [part.as_operand() for part in parts]
    texts, latexes = [part.text for part in signed], [part.latex for part in signed]
    return Formula(f"{separator} ".join(texts), rf"{separator}\ ".join(latexes), SUM)


def format_text(text: str) -> Formula:
    """Return arbitrary text, escaped so that LaTeX and HTML do not interpret it."""
    text = " ".join(text.split())
    latex = "".join(
        f"{{{_MATH_MODE_CHARACTERS[piece]}}}" if piece in _MATH_MODE_CHARACTERS else rf"\text{{{piece}}}"
        for piece in _MATH_MODE_PATTERN.split(text)
        if piece
    )
    return Formula(text, latex, has_word=True)


def is_symbol_name(name: str) -> bool:
    """Return whether `format_name` prints `name` as a letter, with any decorations, and not as a word."""
    return _NAME_PATTERN.fullmatch(name) is not None


def format_name(name: str) -> Formula:
    """Return an identifier as a symbol: alpha_star is α*, w_1 is w₁, and w_g has the subscript g."""
    match = _NAME_PATTERN.fullmatch(name)
    if not match:
        # A name with spaces or operators needs parentheses as a base or as a right factor.
        return replace(format_text(name), precedence=ATOM if name.isidentifier() else PRODUCT)
    letter, digits, suffix, star = match.groups()
    text = GREEK.get(letter, letter)
    formula = Formula(text, GREEK_LATEX.get(text, text))
    if digits:
        formula = format_subscript(formula, Formula(digits, digits))
    elif suffix:
        # A Unicode subscript letter would read as an index.
        subscript = format_name(suffix)
        latex = f"{formula.latex}_{{{subscript.latex}}}"
        formula = Formula(f"{text}_{subscript.text}", latex, has_word=True, has_subscript=True)
    return replace(formula, text=formula.text + "*", latex=formula.latex + "^{*}") if star else formula


def format_number(value: complex) -> Formula:
    """Return a number, to six significant digits."""
    if value.imag:
        return format_text(f"({value:g})")
    magnitude = abs(float(value.real))
    digits = f"{magnitude:.0f}" if magnitude.is_integer() and magnitude < 1e9 else f"{magnitude:g}"
    mantissa, _, exponent = digits.partition("e")
    if math.isinf(magnitude):
        formula = Formula("∞", r"{\infty}")
    elif exponent:
        scale = "" if mantissa == "1" else rf"{mantissa} \cdot "
        formula = Formula(digits, f"{scale}10^{{{int(exponent)}}}", PRODUCT, has_word=True)
    else:
        formula = Formula(digits, digits)
    return -formula if value.real < 0 else formula


ZERO, ONE, TWO = Formula("0", "0"), Formula("1", "1"), Formula("2", "2")
HALF = Formula("½", r"\tfrac{1}{2}", PRODUCT)
ONES = Formula("𝟏", r"\mathbf{1}")
COLON = Formula(":", "{:}")
ELLIPSIS = Formula("…", r"\dots")


def format_subscript(base: Formula, *indices: Formula) -> Formula:
    """Return `base` with subscripts. Text falls back to base_I or base[i, I] where Unicode has no subscript."""
    if not indices:
        return base
    operand = abs(base).as_operand(ATOM)
    if operand.has_subscript:
        operand = fill_template("({})", r"\left({}\right)", operand)
    parts = [index.as_operand() for index in indices]
    separator = "" if all(part.text.isalpha() and part.text in SUBSCRIPTS for part in parts) else ","
    joined = separator.join(part.text for part in parts)
    is_plain = not any(part.has_word or part.text.startswith(":") for part in parts)
    if is_plain and all(character in SUBSCRIPTS for character in joined):
        text = "".join(SUBSCRIPTS[character] for character in joined)
    else:
        text = f"_{joined}" if len(joined) == 1 and is_plain else f"[{join_formulas(parts).text}]"
    latex = f"{{{operand.latex}}}_{{{separator.join(part.latex for part in parts)}}}"
    has_word = operand.has_word or text.startswith("_")
    return Formula(operand.text + text, latex, ATOM, base.negative, has_word, has_subscript=True)


def format_call(name: str, *arguments: Formula) -> Formula:
    """Return name(arguments), for a function with an upright name."""
    latex = rf"\operatorname{{{name}}}" if name.isascii() and name.isalpha() else format_text(name).latex
    return format_application(Formula(name, latex, has_word=True), *arguments)


def format_application(function: Formula, *arguments: Formula) -> Formula:
    """Return function(arguments)."""
    applied = fill_template("{}({})", r"{}\mathopen{ }\left({}\right)", function, join_formulas(arguments))
    return replace(applied, has_word=function.has_word)


def format_reduction(operator: str, operand: Formula, *indices: Formula) -> Formula:
    """Return the "sum", "max" or "min" of `operand` over `indices`, or over all its entries."""
    symbol = Formula("Σ" if operator == "sum" else operator, "")
    subscript = f"_{{{','.join(index.latex for index in indices)}}}" if indices else ""
    if operator == "sum" and operand.terms and all(term.negative for term in operand.terms):
        return -format_reduction(operator, -operand, *indices)
    sign_commutes = operator == "sum" and operand.negative
    body = (abs(operand) if sign_commutes else operand).as_operand(PREFIX if indices else POWER)
    space = " " if indices and not body.text.startswith("(") else ""
    text = format_subscript(symbol, *indices).text + space + body.text
    return Formula(text, rf"\{operator}{subscript} {body.latex}", PREFIX, sign_commutes, operator != "sum")


def format_sum(terms: Iterable[Formula]) -> Formula:
    """Return the sum of the nonzero terms, with nested sums flattened."""
    flattened = [
        part for term in terms for part in (term.terms if term.terms and not term.negative else [term])
    ]
    first, *others = [term for term in flattened if abs(term) != ZERO] or [ZERO]
    if not others:
        return first
    pieces = [first.as_operand(), *map(format_signed_term, others)]
    text, latex = " ".join(piece.text for piece in pieces), " ".join(piece.latex for piece in pieces)
    return Formula(text, latex, SUM, terms=(first, *others))


def format_signed_term(term: Formula) -> Formula:
    """Return "+ term" or "− term", as it appears after the first term of a sum."""
    templates = ("− {}", "- {}") if term.negative else ("+ {}", "+ {}")
    return fill_template(*templates, abs(term).as_operand(ELEMENTWISE), precedence=SUM)


def format_product(left: Formula, right: Formula, right_precedence: int = POWER) -> Formula:
    """Return two factors side by side, with their signs in front."""
    if left.negative and right.drop_sign() != abs(right):
        left, right = abs(left), -right
    first, second = abs(left).as_operand(PRODUCT), abs(right).as_operand(right_precedence)
    has_word = first.has_word or second.has_word
    if second.text[:1].isnumeric() and not second.text.startswith(ONES.text):
        templates = ("{}·{}", r"{} \cdot {}")
    elif _is_juxtaposition_ambiguous(first, second):
        has_text = (first.latex.endswith("}") and r"\text" in first.latex) or second.latex.startswith(
            r"\text"
        )
        templates = ("{}·{}", r"{} \cdot {}" if has_text else "{} {}")
    else:
        templates = ("{} {}" if first == HALF and second.text.startswith("(") else "{}{}", "{} {}")
    result = fill_template(*templates, first, second, precedence=min(PRODUCT, second.precedence))
    return replace(result, negative=left.negative != right.negative, has_word=has_word)


def _is_juxtaposition_ambiguous(left: Formula, right: Formula) -> bool:
    """Return whether two adjacent factors would read as one name, or as a function call."""
    if left.text.endswith(("ᵀ", ")", "]", "‖", "|")):
        return False
    if left.has_word and not (right.text.startswith("(") and re.search(r"[KΦ]_\w+$", left.text)):
        return True
    return right.has_word and left.text[-1].isalpha() and bool(re.match("[A-Za-z]{2}", right.text))


def format_scaled(factor: Formula, formula: Formula) -> Formula:
    """Return a scalar times any formula, omitting a factor of 1."""
    if abs(factor) == ONE:
        return -formula if factor.negative else formula
    if abs(formula) == ONE:
        return -factor if formula.negative else factor
    if abs(factor) == format_number(0.5):
        factor = replace(HALF, negative=factor.negative)
    return format_product(factor, formula, PREFIX)


def _find_fraction(magnitude: float, prefer_fraction: bool) -> tuple[int, int] | None:
    """Return a simple fraction equal to `magnitude`, if it is preferred or the decimal has over four digits."""
    is_short = math.isclose(float(f"{magnitude:.4g}"), magnitude, rel_tol=1e-12)
    if not 1e-7 < magnitude < 100 or (is_short and not prefer_fraction):
        return None
    top, bottom = Fraction(magnitude).limit_denominator(10**7).as_integer_ratio()
    is_simple = bottom > 2 and top < (2 if is_short else 100)
    return (top, bottom) if is_simple and math.isclose(top / bottom, magnitude, rel_tol=1e-14) else None


def format_rational(value: float) -> Formula:
    """Return a number, as a fraction such as 1/28 if its decimal form would be rounded."""
    if fraction := _find_fraction(abs(value), prefer_fraction=False):
        return Formula(
            "{}/{}".format(*fraction), r"\tfrac{{{}}}{{{}}}".format(*fraction), ELEMENTWISE, value < 0
        )
    return format_number(value)


def format_multiple(coefficient: float, formula: Formula, prefer_fraction: bool = False) -> Formula:
    """Return coefficient × formula. The coefficient is a fraction if that is exact and preferred or shorter."""
    if coefficient == 0:
        return ZERO
    if fraction := _find_fraction(abs(coefficient), prefer_fraction):
        text = {(1, 3): "⅓", (1, 4): "¼"}.get(fraction, "({}/{})".format(*fraction))
        return format_scaled(
            Formula(text, r"\tfrac{{{}}}{{{}}}".format(*fraction), PRODUCT, coefficient < 0), formula
        )
    return format_scaled(format_number(coefficient), formula)


def format_elementwise(left: Formula, right: Formula) -> Formula:
    """Return the elementwise product of two arrays."""
    first, second = abs(left).as_operand(POWER), abs(right).as_operand(POWER)
    result = fill_template("{}∘{}", r"{} \circ {}", first, second, precedence=ELEMENTWISE)
    return replace(result, negative=left.negative != right.negative)


def format_quotient(top: Formula, bottom: Formula) -> Formula:
    """Return top/bottom."""
    operands = abs(top).as_operand(PRODUCT), abs(bottom).as_operand(POWER)
    result = fill_template("{}/{}", "{} / {}", *operands, precedence=ELEMENTWISE)
    return replace(result, negative=top.negative != bottom.negative)


def format_power(base: Formula, exponent: Formula) -> Formula:
    """Return base², or base^p where Unicode has no superscript."""
    if exponent == ONE:
        return base
    if exponent == format_number(0.5):
        text = "√{}" if len(base.as_operand().text) == 1 else "√({})"
        return fill_template(text, r"\sqrt{{}}", base, precedence=POWER)
    base, digits = (
        (base.drop_sign() if exponent == TWO else base).as_operand(ATOM),
        exponent.as_operand().text,
    )
    is_integer = re.fullmatch("−?[0-9]+", digits)
    raised = digits.translate(SUPERSCRIPTS) if is_integer else "^" + exponent.as_operand(ATOM).text
    latex = _attach_superscript(base, exponent.as_operand().latex)
    return Formula(base.text + raised, latex, POWER, has_word=base.has_word or not is_integer)


def _attach_superscript(base: Formula, superscript: str) -> str:
    """Return the LaTeX of base^superscript, stacked over a trailing subscript where that is unambiguous."""
    is_stackable = base.has_subscript and not base.latex.endswith(("^{*}", "'"))
    return f"{base.latex}^{{{superscript}}}" if is_stackable else f"{{{base.latex}}}^{{{superscript}}}"


def format_transpose(formula: Formula) -> Formula:
    """Return formulaᵀ, or A if the formula is Aᵀ."""
    if formula.precedence == POWER and formula.text.endswith("ᵀ"):
        latex = formula.latex.removesuffix(r"^{\top}")
        return replace(formula, text=formula.text[:-1], latex=f"{{{latex}}}", precedence=ATOM)
    base = abs(formula).as_operand(ATOM)
    return Formula(
        base.text + "ᵀ", _attach_superscript(base, r"\top"), POWER, formula.negative, base.has_word
    )


def format_absolute(formula: Formula) -> Formula:
    """Return |formula|."""
    return fill_template("|{}|", r"\left|{}\right|", formula.drop_sign())


def format_norm(formula: Formula, order: str = "2") -> Formula:
    """Return ‖formula‖, with `order` as a subscript unless it is "2"."""
    # MathJax shrinks \left\| to the height of a single letter.
    latex = r"\lVert {} \rVert" if len(formula.text) == 1 else r"\left\|{}\right\|"
    bars = fill_template("‖{}‖", latex, formula.drop_sign())
    if order == "2":
        return bars
    text = (
        "".join(SUBSCRIPTS[digit] for digit in order) if order.isdigit() else f"_{order}".replace("_∞", "∞")
    )
    return Formula(
        bars.text + text, bars.latex + "_{" + order.replace("∞", r"\infty") + "}", has_subscript=True
    )


REALS = Formula("ℝ", r"\mathbb{R}")


def format_space(shape: Sequence[int], entries: Formula = REALS) -> Formula:
    """Return ℝ, ℝ³ or ℝ³ˣ², or the same power of another set of `entries`."""
    if not shape:
        return entries
    size = "×".join(map(str, shape))
    return Formula(
        entries.text + size.translate(SUPERSCRIPTS),
        entries.latex + "^{" + size.replace("×", r" \times ") + "}",
    )


def format_tuple(entries: Iterable[Formula]) -> Formula:
    """Return (a, b, c)."""
    return fill_template("({})", r"\left({}\right)", join_formulas(entries))


def format_matrix(values: Any) -> Formula:
    """Return the entries of a two-dimensional array. The text has one line per row."""
    rows = [[format_number(entry).as_operand() for entry in row] for row in values.tolist()]
    widths = [max(len(entry.text) for entry in column) for column in zip(*rows, strict=True)]
    text = "\n".join(
        "  ".join(entry.text.rjust(width) for entry, width in zip(row, widths, strict=True)) for row in rows
    )
    latex = r" \\ ".join(" & ".join(entry.latex for entry in row) for row in rows)
    return Formula(f"[{text}]", rf"\begin{{bmatrix}} {latex} \end{{bmatrix}}")
