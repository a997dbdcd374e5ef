"""Finding personal data and credentials in text, by shape and checksum. Names and addresses are not found."""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal, get_args

Kind = Literal["key", "email", "iban", "card", "national_id", "phone"]
KINDS: tuple[Kind, ...] = get_args(Kind)  # where two overlap, the earlier kind wins
# The countries whose phone numbers are recognised without a country code, besides North America's.
REGIONS = ("GB", "DE", "FR", "IN", "AU")

Span = tuple[int, int]


@dataclass(frozen=True, slots=True)
class Found:
    kind: Kind
    start: int
    end: int


# Same-length replacements, so that positions hold: typographic spaces and dashes, and full-width forms.
_PLAIN = {
    **dict.fromkeys((0xA0, 0x2007, 0x2009, 0x202F), " "),
    **dict.fromkeys(range(0x2010, 0x2014), "-"),
    **{code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)},
}
# In JSON text, the letter or digits of an escape would join the value that follows.
_ESCAPE = re.compile(r"\\(?:[nrt]|u(?i:00[0-2a][0-9a-f]|003[a-f]|20[0-2][0-9a-f]))")
_compile = partial(re.compile, flags=re.ASCII)
# A number stands alone if it is no part of a word, a decimal or a longer code.
_START, _END = r"(?<![A-Za-z0-9])(?<!\d\.)(?<!\w-)", r"(?![A-Za-z0-9]|[.-]\d)"

_KEY = _compile(
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----(?:[A-Za-z0-9+/=\s\\]*-----END [A-Z ]{0,40}-----"
    r"|(?:\s*[A-Za-z0-9+/=]{16,})*)"
    r"|(?<![\w-])(?:(?:AKIA|ASIA)[A-Z0-9]{16}\b"
    r"|sk-(?=[\w-]*[A-Z0-9])[\w-]{20,}|[sr]k_(?:live|test)_\w{16,}"
    r"|gh[pousr]_\w{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}|hf_[A-Za-z0-9]{30,}"
    r"|xox[abeprs]-[\w-]{10,}|AIza[\w-]{35}|eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,})"
)
_AUTHORIZATION = _compile(r"(?i)\b(?:bearer|authorization[\"':= ]{1,5}(?:basic|token)) {1,3}([\w.~+/-]{11,}[\w+/]=*)")
_URL_PASSWORD = _compile(r"://[^\s:/@]{0,128}:([^\s/\"'`]{1,256})@(?=[\w\[])")
_PLACEHOLDER = _compile(
    r"[<{\[$%].*|[*xX.]+|[A-Z]+(?:_[A-Z0-9]+)+"
    r"|(?i:(?:(?:your|my|the|db|api|access)[_-]?){0,3}(?:pass(?:word)?|pwd?|secret|token|key|redacted)(?:[_-]?here)?)"
)
_EMAIL = re.compile(
    r"(?<![\w.%+-])[\w.%+-]{1,64}(?:'[\w.%+-]{1,64})?@(?:[\w-]{1,63}\.){1,8}([A-Za-z]{2,24})(?![A-Za-z])"
)
_FILE_ENDINGS = {"png", "jpg", "jpeg", "gif", "svg", "webp"}  # logo@2x.png
_IBAN = _compile(r"(?i)(?<![a-z0-9])(?=([a-z]{2}\d{2}(?:[ -]?[a-z0-9]){11,30}))")
_IBAN_COUNTRIES = {
    15: "NO",
    16: "BE",
    18: "DK FI FO GL NL",
    19: "MK SI",
    20: "AT BA EE KZ LT LU XK",
    21: "CH HR LI LV",
    22: "BG BH CR DE GB GE IE ME RS VA",
    23: "AE GI IL IQ",
    24: "AD CZ ES MD PK RO SA SE SK TN VG",
    25: "PT",
    26: "IS TR",
    27: "FR GR IT MC MR SM",
    28: "AL AZ BY CY DO GT HU LB PL SV",
    29: "BR EG PS QA UA",
    30: "JO KW MU",
    31: "MT SC",
}
_IBAN_LENGTHS = {country: length for length, countries in _IBAN_COUNTRIES.items() for country in countries.split()}
_CARD = _compile(
    rf"{_START}(?=[2-6])(?=(\d{{13,19}}|\d{{4}}([ -])(?:\d{{4}}\2\d{{4}}\2\d{{4}}|\d{{6}}\2\d{{4,5}})){_END})"
)
_ISSUED_CARD = _compile(r"4\d{12}(?:\d{3}){0,2}|(?:5[0-8]|2[2-7])\d{14}|3[47]\d{13}|3[0689]\d{12}|(?:35|6\d)\d{14,17}")
_INTERNATIONAL_PHONE = _compile(r"(?<![\w+])\+[1-9](?:[ ./()-]{0,2}\d){6,16}")
_AMERICAN_PHONE = _compile(rf"{_START}(?:1[ .-])?(?:\([2-9]\d\d\)[ .-]?|[2-9]\d\d[ .-])\d{{3}}[ .-]\d{{4}}{_END}")
_NATIONAL_PHONE = _compile(rf"{_START}(?!\d\d[ /-]\d\d[ /-]\d{{4}}\b)\(?0\d{{1,4}}\)?[ /-](?:[ -]?\d){{6,10}}{_END}")
# Neither a date nor a padded IP address.
_DOTTED_PHONE = _compile(rf"{_START}(?!\d\d\.\d\d\.\d{{4}}|(?:\d{{3}}\.){{3}})0\d{{1,4}}(?:\.\d{{2,4}}){{2,4}}{_END}")
_ANNOUNCED_PHONE = _compile(
    rf"(?i)\b(?:(?:tele)?phone|tel|telefon|mobile|cell|call|whatsapp)\b[a-z\s.:\"']{{1,16}}(\d{{10,12}}){_END}"
)
_ANNOUNCED_SSN = _compile(rf"(?i)\b(?:ssn|social security)\b[a-z\s.:#\"']{{1,16}}(\d{{3}} ?\d\d ?\d{{4}}){_END}")


def _digits(text: str) -> str:
    return re.sub(r"\D", "", text)


def _luhn(digits: str) -> bool:
    doubled = (sum(divmod(int(digit) * 2, 10)) for digit in digits[-2::-2])
    return (sum(map(int, digits[::-2])) + sum(doubled)) % 10 == 0


def _is_dni(text: str) -> bool:
    number = _digits(text.translate(str.maketrans("XYZ", "012"))[:-1])
    return "TRWAGMYFPDXBNJZSQVHLCKE"[int(number) % 23] == text[-1]


def _is_cpf(text: str) -> bool:
    digits = list(map(int, _digits(text)))
    return all(sum(d * (n + 1 - i) for i, d in enumerate(digits[:n])) * 10 % 11 % 10 == digits[n] for n in (9, 10))


def _is_nir(text: str) -> bool:
    digits = _digits(text)
    return 97 - int(digits[:13]) % 97 == int(digits[13:])


def _is_chinese_id(text: str) -> bool:
    return sum((10 if sign == "X" else int(sign)) << place for place, sign in enumerate(reversed(text))) % 11 == 1


_NATIONAL_IDS: list[tuple[re.Pattern[str], Callable[[str], bool]]] = [
    (_compile(f"{_START}{shape}{_END}"), holds)
    for shape, holds in (
        (r"(?!000|666|9)\d{3}-(?!00)\d\d-(?!0000)\d{4}", bool),  # United States
        (r"(?!BG|GB|KN|NK|NT|TN|ZZ)[A-CEGHJ-PR-TW-Z][A-CEGHJ-NPR-TW-Z] ?\d\d ?\d\d ?\d\d ?[A-D]", bool),  # Britain
        (r"[1-79]\d\d-\d{3}-\d{3}", lambda text: _luhn(_digits(text))),  # Canada
        (r"(?:\d|[XYZ]-?)\d{7}-?[A-Z]", _is_dni),  # Spain
        (r"\d{3}\.\d{3}\.\d{3}-\d\d", _is_cpf),  # Brazil
        (r"[12] ?\d\d ?(?:0[1-9]|1[0-2]) ?\d\d ?\d{3} ?\d{3} ?\d\d", _is_nir),  # France
        (r"[1-8]\d{5}(?:19|20)\d\d[01]\d[0-3]\d{4}[\dX]", _is_chinese_id),
    )
]


def _keys(text: str) -> Iterator[Span]:
    for match in _AUTHORIZATION.finditer(text):
        # Unlike the words in "bearer authentication", a token has digits or capitals within it.
        if re.search(r"\d|[a-z][A-Z]", match[1]) and not _PLACEHOLDER.fullmatch(match[1]):
            yield match.span(1)
    yield from (match.span() for match in _KEY.finditer(text))
    yield from (match.span(1) for match in _URL_PASSWORD.finditer(text) if not _PLACEHOLDER.fullmatch(match[1]))


def _emails(text: str) -> Iterator[Span]:
    logins = {match.end(1) for match in _URL_PASSWORD.finditer(text)}
    for match in _EMAIL.finditer(text):
        if match[1].lower() not in _FILE_ENDINGS and text.index("@", match.start()) not in logins:
            yield match.span()


def _ibans(text: str) -> Iterator[Span]:
    for match in _IBAN.finditer(text):
        length = _IBAN_LENGTHS.get(match[1][:2].upper(), 0)
        # The pattern may run on into the next word; the country says where the number ends.
        places = [place for place in range(*match.span(1)) if text[place].isalnum()][:length]
        signs = [text[place] for place in places]
        if 0 < length == len(signs) and int("".join(str(int(sign, 36)) for sign in signs[4:] + signs[:4])) % 97 == 1:
            yield places[0], places[-1] + 1


def _cards(text: str) -> Iterator[Span]:
    for match in _CARD.finditer(text):
        if _ISSUED_CARD.fullmatch(digits := _digits(match[1])) and _luhn(digits):
            yield match.span(1)


def _national_ids(text: str) -> Iterator[Span]:
    yield from (match.span(1) for match in _ANNOUNCED_SSN.finditer(text))
    for pattern, holds in _NATIONAL_IDS:
        yield from (match.span() for match in pattern.finditer(text) if holds(match[0]))


def _is_phone(text: str, region: str | None) -> bool:
    """A country code is evidence enough if the length fits. Without one, the number must be in use."""
    import phonenumbers

    try:
        number = phonenumbers.parse(text, region)
    except phonenumbers.NumberParseException:
        return False
    return len(_digits(text)) >= 9 and (phonenumbers.is_valid_number if region else phonenumbers.is_possible_number)(
        number
    )


def _phones(text: str) -> Iterator[Span]:
    for pattern, regions in ((_INTERNATIONAL_PHONE, (None,)), (_NATIONAL_PHONE, REGIONS), (_DOTTED_PHONE, REGIONS)):
        for match in pattern.finditer(text):
            # Other digits may follow the number, so its last groups are dropped one by one.
            ends = reversed([group.end() for group in re.finditer(r"\d+", match[0])])
            if end := next((end for end in ends if any(_is_phone(match[0][:end], where) for where in regions)), 0):
                yield match.start(), match.start() + end
    yield from (match.span() for match in _AMERICAN_PHONE.finditer(text))
    yield from (match.span(1) for match in _ANNOUNCED_PHONE.finditer(text))


_FINDERS: dict[Kind, Callable[[str], Iterator[Span]]] = {
    "key": _keys,
    "email": _emails,
    "iban": _ibans,
    "card": _cards,
    "national_id": _national_ids,
    "phone": _phones,
}


def find_pii(text: str, kinds: Collection[Kind] = KINDS) -> list[Found]:
    """In the order of the text, and never overlapping."""
    plain = _ESCAPE.sub(lambda escape: "\n" * len(escape[0]), text.translate(_PLAIN))
    taken = bytearray(len(text))
    found = []
    for kind in KINDS:
        for start, end in _FINDERS[kind](plain) if kind in kinds else ():
            if not any(taken[start:end]):
                taken[start:end] = b"\1" * (end - start)
                found.append(Found(kind, start, end))
    return sorted(found, key=lambda item: item.start)
