"""The one way in which checks compare text: as it reads, however it is typeset."""

import html
import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache

_SIGNS = {
    **dict.fromkeys((0x2BC, 0xB4, *range(0x2018, 0x201C), 0x2032, 0x2039, 0x203A), "'"),
    **dict.fromkeys((0xAB, 0xBB, *range(0x201C, 0x2020), 0x2033), '"'),
    **dict.fromkeys((*range(0x2010, 0x2016), 0x2043, 0x2212, 0xFE58), "-"),
    **dict.fromkeys((0xA0, 0x1680, *range(0x2000, 0x200B), 0x202F, 0x205F, 0x3000), " "),
    **dict.fromkeys((0x85, 0x2028, 0x2029), "\n"),
    # Soft hyphens, zero-width signs, marks of direction, variation selectors and tags: none of them is seen.
    **dict.fromkeys((0xAD, 0x34F, 0x61C, 0x180E, 0xFEFF, *range(0x200B, 0x2010), *range(0x202A, 0x202F)), ""),
    **dict.fromkeys((*range(0x2060, 0x2070), *range(0xFE00, 0xFE10), *range(0xE0000, 0xE0080)), ""),
    0x2026: "...",
}
_PAUSE = re.compile(r"(?<!\d)\u2014|\u2014(?!\d)")  # an em dash that is no part of a number
# Marks at the start or end of a word, or doubled stars that are no power. The first sign leads, for a fast search.
_EMPHASIS = re.compile(
    r"[*_](?:(?<![^\s(\[\"'].)[*_]*+(?=[^\s*_])|(?<=[^\s*_].)[*_]*+(?=[\s)\]\"'-]|[.,;:!?](?!\d)|$)"
    r"|(?<=\*)(?:(?<![\d\s*].)\*{1,2}(?!\*)|(?<!\*.)\*{1,2}(?![\d\s*])))"
)
_CODE_SPAN = re.compile(r"(?<!`)`(?!`)")
# Unicode's own normal form would run these into the number before them: 10² is not 102.
_RAISED = re.compile(r"[⁻⁺]?[⁰¹²³⁴-⁹]+")
_AFTER_NUMBER = re.compile(r"(?<=\d)(?=[¼-¾⅐-⅞])|(?<=\d\uff0c)(?=\d)(?!\d{3}(?!\d))")
_AFTER_NFKC = str.maketrans("\u2212\u2044\u066b\u066c", "-/.,")
_GAP = re.compile("  +")

# Thai, Lao, Myanmar, Khmer, Chinese and Japanese put no spaces between words, and Korean none before its particles.
UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003ffff"
)
# Chinese and Japanese, then Devanagari, Urdu, Arabic, Armenian, Ethiopic, Myanmar, Khmer and Tibetan.
OTHER_SENTENCE_ENDS = "。｡\uff01\uff1f।॥\u06d4؟\u0589።፧။។།"
# Patterns with so many characters are slow to compile, so that waits until they are used.
_SENTENCE_BREAK = rf"(?<=[.!?])(?:\s+|(?=[{UNSPACED}]))|(?<=[.!?][\"')])\s+|(?<=[{OTHER_SENTENCE_ENDS}])|\n"
_NUMERAL = "[〇零一二三四五六七八九十百千万亿]"
_TENS = "|".join(f"(?<={tens}ty-)" for tens in ("twen", "thir", "for", "fif", "six", "seven", "eigh", "nine"))
_IN_NUMBER = rf"(?<=\d)(?=[,:/^]\d|\.0*[1-9])|(?<=\d[.,:/^])(?=\d)|(?<={_NUMERAL})(?={_NUMERAL})"
# Places where punctuation joins two parts into one word or number: "non-refundable", "can't", "4.5", "-4".
_JOINED_AT_START = re.compile(rf"{_IN_NUMBER}|(?<=\bnon-)|(?<=\bun-)|{_TENS}|(?<=[.-])(?<![^\s(=$][.-])(?=\d)", re.I)
_JOINED_AT_END = re.compile(rf"{_IN_NUMBER}|(?='t\b)|(?<=ty)(?=-(?:one|two|three|four|five|six|seven|eight|nine)\b)")
_UNIT = re.compile(r"(?<=\d)(?:[cmk]m|[mk]?g|ml|ms|s|min|h|hrs?|lbs?|oz|ft|mph|[kmgt]b|[ap]m|px|days?)\b", re.I)
# Cyrillic and Greek letters that look Latin.
_LOOKALIKES = str.maketrans("АВЕКМНОРСТХавекмнорстхуіѕјο", "ABEKMHOPCTXabekmhopctxyisjo")


def plain_signs(text: str, keep_emphasis: bool = False) -> str:
    """With ASCII quotes, hyphens and spaces, and without invisible characters or Markdown emphasis."""
    if not text.isascii():
        text = _PAUSE.sub(" - ", text).translate(_SIGNS)
    if keep_emphasis or not ("*" in text or "_" in text):
        return text
    return _EMPHASIS.sub("", text.replace("\\_", "_").replace("\\*", "*"))


@lru_cache(maxsize=32)  # several checks read each answer
def normalise(text: str, ignore_case: bool = True, keep_emphasis: bool = False) -> str:
    """`plain_signs`, in Unicode's compatibility form, with single spaces. Lines stay apart."""
    text = plain_signs(text, keep_emphasis)
    if not text.isascii():
        text = unicodedata.normalize("NFKC", _AFTER_NUMBER.sub(" ", _RAISED.sub(r"^\g<0>", text)))
        text = text.translate(_AFTER_NFKC)
    if "`" in text and not keep_emphasis:
        text = _CODE_SPAN.sub("", text)
    if "  " in text or "\t" in text or "\r" in text:
        text = _GAP.sub(" ", text.replace("\r\n", "\n").replace("\r", "\n").replace("\t", " "))
    return text.casefold() if ignore_case else text


def sentences(text: str) -> list[str]:
    return [part.strip() for part in re.split(_SENTENCE_BREAK, text) if part.strip()]


def _is_letter(sign: str) -> bool:
    if sign.isascii():
        return sign.isalnum()
    return unicodedata.category(sign)[0] in "LMN" and not re.match(f"[{UNSPACED}]", sign)


def _splits_word(text: str, place: int) -> bool:
    return 0 < place < len(text) and _is_letter(text[place - 1]) and _is_letter(text[place])


def find_words(words: str, text: str) -> Iterator[int]:
    """Each place where `words` stand in `text` with no letter or digit touching them. Both are normalised."""
    start = text.find(words)
    while start >= 0:
        if not _splits_word(text, start):
            end = start + len(words)
            if not _splits_word(text, end) or (words[0].isdecimal() and _UNIT.match(text, end)):
                yield start
        start = text.find(words, start + 1)


def find_whole(words: str, text: str) -> Iterator[int]:
    """`find_words`, except where they are part of a compound word or of a longer number."""
    for start in find_words(words, text):
        if not (_JOINED_AT_START.match(text, start) or _JOINED_AT_END.match(text, start + len(words))):
            yield start


def one_spaced(text: str) -> str:
    return " ".join(text.split()).replace(" - ", "-")


@lru_cache(maxsize=4096)
def _how_to_match(phrase: str) -> tuple[bool, bool]:
    """Whether a phrase is about typography itself, as `**` or an em dash is, and whether it holds emphasis."""
    return not any(map(str.isalnum, phrase)), "`" in phrase or bool(_EMPHASIS.search(phrase))


def includes_whole(text: str, phrase: str, ignore_case: bool = True) -> bool:
    """For requirements: "4" is not in "14" or "4.5", nor "valid" in "invalid"."""
    exact, keep_emphasis = _how_to_match(phrase)
    if exact:
        return phrase in text
    words, text = normalise(phrase, ignore_case, keep_emphasis), normalise(text, ignore_case, keep_emphasis)
    if not words.isalnum():
        words, text = one_spaced(words), one_spaced(text)
    return words in text and next(find_whole(words, text), None) is not None


def undisguised(text: str, ignore_case: bool = True, keep_emphasis: bool = False) -> str:
    """`normalise`, with HTML entities and look-alike letters read as what they show."""
    text = normalise(html.unescape(text), ignore_case, keep_emphasis)
    return text if text.isascii() else text.translate(_LOOKALIKES)


def includes_anywhere(text: str, phrase: str, ignore_case: bool = True) -> bool:
    """For prohibitions: also inside a word, and with hyphens for spaces."""
    exact, keep_emphasis = _how_to_match(phrase)
    if exact or phrase in text:
        return phrase in text
    words, text = undisguised(phrase, ignore_case, keep_emphasis), undisguised(text, ignore_case, keep_emphasis)
    if not words.isalnum():
        words, text = (_GAP.sub(" ", item.replace("-", " ").replace("\n", " ")) for item in (words, text))
    return words in text
