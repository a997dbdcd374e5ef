"""The one way in which checks compare text: as it reads, however it is typeset."""

import html
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache

from evreg.patterns import lazy_pattern

# Hangul's fillers and Braille's blank. Most fonts show a gap, and some show nothing.
BLANKS = "\u115f\u1160\u3164\uffa0\u2800"
_SIGNS = {
    **dict.fromkeys("\u02bc\xb4\u2018\u2019\u201a\u201b\u2032\u2039\u203a", "'"),
    **dict.fromkeys("\xab\xbb\u201c\u201d\u201e\u201f\u2033", '"'),
    **dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2015\u2043\u2212\ufe58", "-"),
    **dict.fromkeys((*"\xa0\u1680\u202f\u205f\u3000", *map(chr, range(0x2000, 0x200B)), *BLANKS), " "),
    **dict.fromkeys("\x85\u2028\u2029", "\n"),
    "\u2026": "...",
}
# What Unicode calls ignorable by default, then Arabic's stretching stroke, and lines under or through a letter.
_UNSEEN = (
    "\xad\u034f\u061c\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e\u2060-\u206f\ufe00-\ufe0f\ufeff\ufff0-\ufff8"
    "\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff\u0640\u0332\u0335\u0336"
)
_SIGN = lazy_pattern(f"[{''.join(_SIGNS)}{_UNSEEN}]")
_USUAL_SIGNS = {sign: _SIGNS[sign] for sign in "\u2019\u201c\u201d\u2013\xa0\u202f"}
# A pattern is many times faster if it starts with a sign, so these look behind only once they have found it.
_PAUSE = lazy_pattern(r"\u2014(?:(?<!\d.)|(?!\d))")  # an em dash that is no part of a number
# Marks at the start or end of a word, or doubled stars that are no power.
_AS_EMPHASIS = (
    r"(?:(?<![^\s(\[\"'].)[*_]*+(?=[^\s*_])|(?<=[^\s*_].)[*_]*+(?=[\s)\]\"'-]|[.,;:!?](?!\d)|$)"
    r"|(?<=\*)(?:(?<![\d\s*].)\*{1,2}(?!\*)|(?<!\*.)\*{1,2}(?![\d\s*])))"
)
_EMPHASIS, _STARS = lazy_pattern(f"[*_]{_AS_EMPHASIS}"), lazy_pattern(rf"\*{_AS_EMPHASIS}")
_HTML_EMPHASIS = lazy_pattern("</?(?:b|i|u|em|strong|mark)>")
_TICK_FOR_APOSTROPHE = lazy_pattern(r"`(?<=\w`)(?=(?:s|t|ll|re|ve|d|m)\b)")
_CODE_SPAN = lazy_pattern(r"`(?<!``)(?!`)")
# Unicode's own normal form would run these into the number before them: 10² is not 102.
_RAISED = lazy_pattern(r"[⁻⁺⁰¹²³⁴-⁹][⁰¹²³⁴-⁹]*(?<![⁻⁺])")
_FRACTION = lazy_pattern(r"[¼-¾⅐-⅞](?<=\d.)")
_WIDE_COMMA = lazy_pattern(r"\uff0c(?<=\d.)(?=\d)(?!\d{3}(?!\d))")
# With these made plain, most Chinese and Japanese text is in the normal form already, which is quick to confirm.
_WIDE_SIGNS = {chr(ord(sign) + 0xFEE0): sign for sign in ",:;?!()"}
_AFTER_NFKC = {"\u2212": "-", "\u2044": "/", "\u066b": ".", "\u066c": ","}
_GAP = lazy_pattern("  +")

# Thai, Lao, Myanmar, Khmer, Chinese and Japanese put no spaces between words, and Korean none before its particles.
UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003ffff"
)
# Chinese and Japanese, then Devanagari, Urdu, Arabic, Armenian, Ethiopic, Myanmar, Khmer and Tibetan.
OTHER_SENTENCE_ENDS = "。｡\uff01\uff1f।॥\u06d4؟\u0589።፧။។།"
_SENTENCE_END = lazy_pattern(rf"([.!?\n{OTHER_SENTENCE_ENDS}](?:(?<![.!?])|[\"')]?(?=\s)|(?=[{UNSPACED}])))")
CLAUSE_END = lazy_pattern(r"[.,;:!?\n]| - |\b(?:but|however|(?:al)?though|so)\b|$")
_NUMERAL = "[〇零一二三四五六七八九十百千万亿]"
_TENS = "|".join(f"(?<={tens}ty-)" for tens in ("twen", "thir", "for", "fif", "six", "seven", "eigh", "nine"))
_IN_NUMBER = (
    r"(?<=\d)(?=[,:/^']\d|\.0*[1-9]| 000| \d/\d| (?:thousand|[mb]illion)\b)|(?<=\d[.,:/^'])(?=\d)"
    rf"|(?<={_NUMERAL})(?={_NUMERAL})"
)
# Places where punctuation joins two parts into one word or number: "non-refundable", "can't", "4.5", "-4".
_JOINED_AT_START = lazy_pattern(rf"{_IN_NUMBER}|(?<=\bnon-)|(?<=\bun-)|{_TENS}|(?<=[.-])(?<![^\s(=$][.-])(?=\d)", re.I)
_JOINED_AT_END = lazy_pattern(
    rf"{_IN_NUMBER}|(?='t\b)|(?<=\b[CcFf])(?=\+\+|#)|(?<=ty)(?=-(?:one|two|three|four|five|six|seven|eight|nine)\b)"
)
UNIT = lazy_pattern(r"(?<=\d)(?:[cmk]m|[mk]?g|ml|ms|s|min|h|hrs?|lbs?|oz|ft|mph|[kmgt]b|[ap]m|px|days?)\b", re.I)
# Strike-through, escapes, HTML tags, quoted lines and all of a link but its words.
_MARKUP = lazy_pattern(r"~~|\\|</?[A-Za-z][^<>]*>|>(?<=\n>)|\[|\](?:\([^()\s\]]*\))?")
# Cyrillic and Greek letters that look Latin.
_LOOKALIKES = dict(zip("АВЕКМНОРСТХавекмнорстхуіѕјο", "ABEKMHOPCTXabekmhopctxyisjo", strict=True))


def _replaced(text: str, table: Mapping[str, str]) -> str:
    """For a short table, this is ten times as fast as `str.translate`."""
    for sign in filter(text.__contains__, table):
        text = text.replace(sign, table[sign])
    return text


def plain_signs(text: str, keep_emphasis: bool = False) -> str:
    """With ASCII quotes, hyphens and spaces, and without invisible characters or Markdown emphasis."""
    if not text.isascii():
        text = _replaced(_PAUSE.sub(" - ", text), _USUAL_SIGNS)
    if not text.isascii():
        text = _SIGN.sub(lambda sign: _SIGNS.get(sign[0], ""), text)
    if not keep_emphasis and "<" in text and "</" in text:  # one sign is found ten times as fast as two
        text = _HTML_EMPHASIS.sub("", text)
    if keep_emphasis or not ("*" in text or "_" in text):
        return text
    if "\\" in text:
        text = text.replace("\\_", "_").replace("\\*", "*")
    return (_EMPHASIS if "_" in text else _STARS).sub("", text)


@lru_cache(maxsize=32)  # several checks read each answer
def normalise(text: str, ignore_case: bool = True, keep_emphasis: bool = False, keep_gaps: bool = False) -> str:
    """`plain_signs`, in Unicode's compatibility form, with single spaces. Lines stay apart."""
    text = plain_signs(text, keep_emphasis)
    if not text.isascii():
        text = _replaced(_WIDE_COMMA.sub(", ", text), _WIDE_SIGNS)
        if not unicodedata.is_normalized("NFKC", text):
            text = unicodedata.normalize("NFKC", _FRACTION.sub(r" \g<0>", _RAISED.sub(r"^\g<0>", text)))
        text = _replaced(text, _AFTER_NFKC)
    if "`" in text and not keep_emphasis:
        text = _CODE_SPAN.sub("", _TICK_FOR_APOSTROPHE.sub("'", text))
    if "\t" in text or "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\t", " ")
    if not keep_gaps and "  " in text:
        text = _GAP.sub(" ", text)
    return text.replace("İ", "i").casefold() if ignore_case else text


def words_in(text: str) -> list[str]:
    """In lower case, without spacing or punctuation."""
    return re.findall(r"[^\W_]+", normalise(text))


def sentences(text: str) -> list[str]:
    parts = [*_SENTENCE_END.split(text), ""]
    return [sentence for words, end in zip(parts[::2], parts[1::2], strict=True) if (sentence := (words + end).strip())]


@lru_cache(maxsize=4096)
def _is_one_word(pair: str) -> bool:
    if pair.isascii():
        return pair.isalnum()
    return all(unicodedata.category(sign)[0] in "LMN" for sign in pair) and not re.search(f"[{UNSPACED}]", pair)


def _splits_word(text: str, place: int) -> bool:
    return 0 < place < len(text) and _is_one_word(text[place - 1 : place + 1])


def find_words(words: str, text: str) -> Iterator[int]:
    """Each place where `words` stand in `text` with no letter or digit touching them. Both are normalised."""
    start = text.find(words)
    while start >= 0:
        if not _splits_word(text, start):
            end = start + len(words)
            if not _splits_word(text, end) or (words[0].isdecimal() and UNIT.match(text, end)):
                yield start
        start = text.find(words, start + 1)


def find_whole(words: str, text: str) -> Iterator[int]:
    """`find_words`, except where they are part of a compound word or of a longer number."""
    for start in find_words(words, text):
        if not (_JOINED_AT_START.match(text, start) or _JOINED_AT_END.match(text, start + len(words))):
            yield start


def one_spaced(text: str) -> str:
    return " ".join(text.split()).replace(" - ", "-").replace(" %", "%")


def undisguised(text: str, ignore_case: bool = True, keep_emphasis: bool = False, keep_gaps: bool = False) -> str:
    """`normalise`, with HTML entities and look-alike letters read as what they show."""
    text = normalise(html.unescape(text) if "&" in text else text, ignore_case, keep_emphasis, keep_gaps)
    return text if text.isascii() else _replaced(text, _LOOKALIKES)


@lru_cache(maxsize=4096)
def _sought(phrase: str, ignore_case: bool, read: Callable[[str, bool, bool], str]) -> tuple[str, list[str], bool]:
    """The phrase as it reads, its words, and whether it holds emphasis.

    It has no words if it is about typography itself, as `**` or an em dash is.
    """
    keep_emphasis = "`" in phrase or bool(_EMPHASIS.search(phrase) or _HTML_EMPHASIS.search(phrase))
    plain = read(phrase, ignore_case, keep_emphasis)
    return plain, re.findall(r"[^\s%-]+", plain) if any(map(str.isalnum, phrase)) else [], keep_emphasis


def _with_gaps(phrase: str, repeat: str) -> re.Pattern[str]:
    """Each of the phrase's gaps stands for any spaces and hyphens. One at either end counts too."""
    gap = r"(?<![\s-][\s-])[\s-]"  # never from within one, which would take quadratic time
    words = (re.escape(word).replace("%", f"{gap}*+%") for word in re.split(r"[\s-]+", one_spaced(f"|{phrase}|")[1:-1]))
    return re.compile(f"{gap}{repeat}+".join(words))


def includes_whole(text: str, phrase: str, ignore_case: bool = True) -> bool:
    """For requirements: "4" is not in "14" or "4.5", nor "valid" in "invalid"."""
    plain, words, keep_emphasis = _sought(phrase, ignore_case, normalise)
    if not words:
        return phrase in text
    text = normalise(text, ignore_case, keep_emphasis, True)
    is_between_spaces = f" {plain} " in text and plain.replace(" ", "").isalpha()  # the usual case, and quick to see
    if is_between_spaces or next(find_whole(plain, text), None) is not None:
        return True
    if plain.isalnum() or not all(map(text.__contains__, words)):
        return False
    return next(find_whole(one_spaced(plain), one_spaced(text)), None) is not None


@lru_cache(maxsize=8)  # each phrase is sought in the same text
def _with_and_without_markup(text: str, ignore_case: bool, keep_emphasis: bool) -> str:
    text = undisguised(text, ignore_case, keep_emphasis, True)
    has_tags = ("<" in text and ("</" in text or "<br" in text)) or (">" in text and "\n>" in text)
    if has_tags or "]" in text or "_" in text or "\\" in text or ("~" in text and "~~" in text):
        return text + "\0" + _MARKUP.sub("", text.replace("<br", " <br")).replace("_", " ")
    return text


def includes_anywhere(text: str, phrase: str, ignore_case: bool = True) -> bool:
    """For prohibitions: also inside a word, across markup, and with hyphens or underscores for spaces."""
    plain, words, keep_emphasis = _sought(phrase, ignore_case, undisguised)
    # Plain words read the same once they are normalised, unless they are part of a tag or an entity.
    if (not plain.replace(" ", "").isalpha() or "<" in text or "&" in text) and phrase in text:
        return True
    shown = _with_and_without_markup(text, ignore_case, keep_emphasis)
    if not words or not all(map(shown.__contains__, words)) or not _with_gaps(plain, "*").search(shown):
        return False
    if _with_gaps(plain, "+").search(shown):
        return True
    # Its words run together, so an invisible sign may stand for a space.
    return (spaced := re.sub(f"[{_UNSEEN}]", " ", text)) != text and includes_anywhere(spaced, phrase, ignore_case)
