"""Finding personal data and credentials in text, by shape and checksum. Names and addresses are not found."""

import re
from collections.abc import Callable, Collection, Iterator
from functools import partial
from importlib import import_module
from typing import Literal, NamedTuple, get_args

Kind = Literal["key", "email", "iban", "card", "national_id", "phone"]
KINDS: tuple[Kind, ...] = get_args(Kind)  # where two overlap, the earlier kind wins
# The countries whose phone numbers are recognised without a country code, besides North America's.
REGIONS = ("GB", "DE", "FR", "IN", "AU", "JP", "KR", "CN", "NL", "IT", "ZA")

Span = tuple[int, int]


class Found(NamedTuple):
    kind: Kind
    start: int
    end: int


# Same-length replacements, so that positions hold: typographic spaces and dashes, and full-width forms.
_PLAIN = {
    **dict.fromkeys((0xA0, 0x2007, 0x2009, 0x202F), " "),
    **dict.fromkeys(range(0x2010, 0x2014), "-"),
    **{code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)},
}
_TYPESET = re.compile(f"[{''.join(map(chr, _PLAIN))}]")
# In JSON text, the letter or digits of an escape would join the value that follows.
_ESCAPE = re.compile(r"\\(?:[nrt]|u(?i:00[0-2a][0-9a-f]|003[a-f]|20[0-2][0-9a-f]))")
_compile = partial(re.compile, flags=re.ASCII)
# A number stands alone if it is no part of a word, a decimal or a longer code.
_START, _END = r"(?<![A-Za-z0-9])(?<!\d\.)(?<!\w-)", r"(?![A-Za-z0-9]|[.-]\d)"
_FILLER = (
    "number|numbers|nummer|num|no|nr|id|is|was|ist|est|es|at|on|me|us|him|her|them|file|code|号码|号|番号|是|为|は"
)


def _labelled(labels: str, value: str) -> re.Pattern[str]:
    """A value that has no telling shape counts when the words before it say what it is."""
    gap = r"[\s.:#=*_`|\"'>-]{0,6}"
    return _compile(rf"(?i)(?<![a-z])(?:{labels}){gap}(?:(?:{_FILLER}){gap}){{0,4}}(?<![a-z])({value})")


_KEY = _compile(
    r"----[- ]BEGIN [A-Z2 ]{0,20}PRIVATE KEY(?: BLOCK)?[- ]----(?:[A-Za-z0-9+/=\s\\]*-----END [A-Z ]{0,40}-----"
    r"|(?:\s*[A-Za-z0-9+/=]{16,})*)"
    r"|(?<![\w-])(?:(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}\b"
    r"|sk-(?=[\w-]*[A-Z0-9])[\w-]{20,}|[sr]k_(?:live|test)_\w{16,}"
    r"|gh[pousr]_\w{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}|hf_[A-Za-z0-9]{30,}"
    r"|(?:xox[abcdeprs]|xapp)[.-][\w.-]{9,}\w|AIza[\w-]{35}|eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,}"
    r"|SG\.[\w-]{16,}\.[\w-]{16,}|(?:SK|key-|dapi)[0-9a-f]{32}\b|\d{8,10}:AA[\w-]{33}"
    r"|hooks\.slack\.com/services/[\w/]{30,}"
    r"|(?:(?:npm|whsec|gsk|r8|do[opr]_v1|shp(?:at|ss|ca|pa)|glc|glsa|lin_api|ntn|figd|dckr_pat|lsv2|pcsk|sbp|sntrys)_"
    r"|(?:pypi|GOCSPX|xai|pplx|nvapi|tvly|sq0atp|sq0csp|glrt|gldt|glptt|PMAK|AGE-SECRET-KEY)-|(?:ya29|hv[sb]|dp\.pt)\."
    r"|ATATT)(?=[\w-]*\d|[\w-]*[a-z][A-Z])[\w-]{20,})"
    r"|PuTTY-User-Key-File-\d"
)
_LONG_TOKEN = _compile(r"[\w.:/-](?<![\w.:/-].)[\w.:/-]{14}")
_NAMED_KEY = _labelled(
    r"(?:api|secret|access|account|private)[ _-]?key|(?:access|auth|api)[ _-]token|client[ _-]secret",
    r"(?=[\w+/-]*\d)[\w+/-]{20,}=*",
)
_AUTHORIZATION = _compile(r"(?i)\b(?:bearer|authorization[\"':= ]{1,5}(?:basic|token)) {1,3}([\w.~+/-]{11,}[\w+/]=*)")
_URL_PASSWORD = _compile(r"://[^\s:/@]{0,128}:([^\s/\"'`]{1,256})@(?=[\w\[])")
_PLACEHOLDER = _compile(
    r"[<{\[$%].*|[*xX.]+|[A-Z]+(?:_[A-Z0-9]+)+"
    r"|(?i:(?:(?:your|my|the|db|api|access)[_-]?){0,3}(?:pass(?:word)?|pwd?|secret|token|key|redacted)(?:[_-]?here)?)"
)
_EMAIL = re.compile(
    r"(?:(?<![A-Za-z0-9_.%+-])(?:[^\W\u3040-\u9fff]|[.%+-]){1,64}(?:['!#$&*=?^~{|}`]{1,20}[\w.%+-]{0,64})?|\"[^\"\n]{1,64}\""
    r"|[\u3040-\u9fff]{1,8})(?:\\?@|%40| ?[\[(]at[\])] ?| at (?=\S+ dot (?:com|org|net|edu|gov|io|co)\b))"
    r"(?:\[(?:IPv6:)?[\da-fA-F.:]{7,45}\]"
    r"|(?:[\w-]{1,63}(?:\.| ?[\[(]dot[\])] ?| dot )){1,8}"
    r"(xn--[a-z0-9-]+|[A-Za-z]{2,24}|[^\W\d_A-Za-z]{2,12})(?![A-Za-z]))"
)
_FILE_ENDINGS = {"png", "jpg", "jpeg", "gif", "svg", "webp"}  # logo@2x.png
_IBAN = _compile(r"(?i)(?<![a-z0-9])(?=([a-z]{2}\d{2}(?:[ -]?[a-z0-9]){11,30}))")
_CHECK_DIGITS = _compile(r"\d(?<=[A-Za-z]{2}\d)\d")
_CARD = _compile(rf"{_START}(?=(\d{{12,19}}|\d{{4}}([ .-])\d{{4,6}}\2\d{{4,6}}(?:\2\d{{1,5}}){{0,2}})(?![A-Za-z0-9]))")
_ISSUED_CARD = _compile(
    r"4\d{12}(?:\d{3}){0,2}|(?:5[0-8]|2[2-7])\d{14}|3[47]\d{13}|3[0689]\d{12}|(?:3[05689]|6\d|22|81)\d{14,17}"
    r"|(?:5018|5020|5038|5893|6304|6759|676[1-3])\d{8,15}|50[67]\d{16}|(?:9792|8600|9860|9704)\d{12}"
)
_CARD_LABEL = _compile(r"(?i)(?:card|karte|carte|tarjeta|卡|カード)\D{0,20}$")
_SEVEN_DIGITS = _compile(r"\d(?:[ ./()-]{0,3}\d){6}")
_PHONE_END = rf"(?:(?=(?:x|ext)\.? ?\d)|{_END})"
_INTERNATIONAL_PHONE = _compile(
    rf"(?:(?<![\w+])\(?\+ ?|{_START}(?:00|011 ) ?(?=\d{{1,3}}[ .-]))[1-9](?:[ ./()-]{{0,2}}\d){{6,16}}"
)
_NATIONAL_PHONE = _compile(
    rf"{_START}(?!\d\d[ /-]\d\d[ /-]\d{{4}}\b)\(?0\d{{1,5}}(?:\) ?|[ /-])(?:[ -]?\d){{5,10}}{_PHONE_END}"
)
# Neither a date nor a padded IP address.
_DOTTED_PHONE = _compile(rf"{_START}(?!\d\d\.\d\d\.\d{{4}}|(?:\d{{3}}\.){{3}})0\d{{1,4}}(?:\.\d{{2,4}}){{2,4}}{_END}")
# Shapes that need no look-up: North America's, a bracketed area code, and China's mobiles.
_SHAPED_PHONE = _compile(
    rf"{_START}(?:(?:1[ .-]?)?(?:\([2-9]\d\d\)[ .-]?\d{{3}}[ .-]?|[2-9]\d\d[ ./-]\d{{3}}[ .-])\d{{4}}"
    rf"|\(\d{{2,3}}\) ?\d{{3,5}}[ -](?:\d{{4}}|\d\d-\d\d)|1[3-9]\d[ -]\d{{4}}[ -]\d{{4}}){_PHONE_END}"
)
_AMOUNT_OF = "bytes|bits|ms|seconds|tokens|dollars|euros|yen|yuan|[A-Z]{3}"
# A mobile number is often typed unbroken. With no leading 0, only China's has a telling shape, unless it is round.
_UNBROKEN_PHONE = _compile(rf"{_START}(?:0[1-9]\d{{8,10}}|(?:86)?1[3-9]\d{{9}}(?<!00000)){_END}(?! (?:{_AMOUNT_OF})\b)")
_OTHER_LABEL = _compile(
    r"(?i)(?:(?:\b(?:order|invoice|tracking|ref(?:erence)?|ticket|serial|id|sku|isbn|code|account|total|answer|sum"
    r"|product|result|confirmation|transaction|booking)|[单單编編]号?|账号)\D{0,12}|[=#$€£¥*+/{-] ?)$"
)
_NAMED_PHONE = _labelled(
    "(?:tele|cell)?phone|tel|tel[eé]fon[oe]?|téléphone|mobile?|móvil|celular|handy|cell|call|dial|text|fax"
    "|whatsapp|reach(?:ed)?|contact|(?:his|her|their|my) number|电话|電話|手机|手機|携帯|전화(?:번호)?는?|연락처"
    "|телефон",
    rf"(?!\d{{4}}-\d\d-\d\d|\d\d?[./-]\d\d?[./-]\d{{4}})(?:\(?\d(?:[ ./()-]{{0,2}}\d){{7,14}}|\d{{3}}[ -]\d{{4}})"
    rf"(?![=,*+]\d){_PHONE_END}",
)
_PHONE_WORD = r"\b(?:(?:tele)?phone|mobile|cell|call)\b"
_PHONES_NEAR_A_WORD = (
    _compile(rf"(?i){_PHONE_WORD}[a-z\s.:*\"']{{1,16}}(\d{{10,12}}){_END}"),
    _compile(rf"(?i){_START}(\d{{10,12}}) is [a-z' ]{{1,16}}{_PHONE_WORD}"),
)
_NAMED_ID = _labelled(
    r"ssn|social(?: security| insurance)?|national (?:id\w*|insurance)|(?:identity|id) card|passport"
    r"|tax(?:payer)? id\w*"
    r"|itin|sin|nino|nhs|aadhaa?r|bsn|pesel|personnummer|f[øo]dselsnummer|cpr|cpf|dni|curp|rut|nric|hkid|tfn|nir"
    r"|oib|cnp|snils|steuer-?id|personalausweis|tc kimlik|(?:his|her|their) id number|身份证|身分證|マイナンバー",
    rf"[A-Z]{{0,4}}\d(?:[ .-]?\d){{5,17}}[A-Z]?{_END}",
)
# Shapes that are found without a label, and the module of python-stdnum that checks each.
_NATIONAL_IDS = [
    (r"(?!000|666|9)\d{3}-(?!00)\d\d-(?!0000)\d{4}|9\d\d-[5-9]\d-\d{4}", None),  # USA
    (r"(?<!\d )(?!000|666|9)\d{3} \d\d \d{4}(?! \d)", None),
    (r"(?!BG|GB|KN|NK|NT|TN|ZZ)[A-CEGHJ-PR-TW-Z][A-CEGHJ-NPR-TW-Z] ?\d\d ?\d\d ?\d\d ?[A-D]", None),  # Britain
    (r"[STFGM]\d{7}[A-Z]|[A-Z]{1,2}\d{6}\([\dA]\)", None),  # Singapore and Hong Kong
    (r"\d{3}-\d{3}-\d{3}", "ca.sin"),
    (r"\d{8}-?[A-Z]", "es.dni"),
    (r"[XYZ]-?\d{7}-?[A-Z]", "es.nie"),
    (r"\d{3}\.\d{3}\.\d{3}-\d\d", "br.cpf"),
    (r"[12] ?\d\d ?(?:0[1-9]|1[0-2]) ?\d[\dAB] ?\d{3} ?\d{3} ?\d\d", "fr.nir"),
    (r"[1-8]\d{5}(?:19|20)\d\d[01]\d[0-3]\d{4}[\dX]", "iso7064.mod_11_2"),  # China
    (r"[A-Z]{6}\d\d[A-Z]\d\d[A-Z]\d{3}[A-Z]", "it.codicefiscale"),
    (r"[A-Z]{4}\d{6}[HM][A-Z]{5}[A-Z\d]\d", "mx.curp"),
    (r"(?<!\d )[2-9]\d{3} \d{4} \d{4}(?! \d)", "in_.aadhaar"),
    (r"[A-Z]{5}\d{4}[A-Z]", "in_.pan"),
    (r"(?:19|20)?\d{6}[-+]\d{4}", "se.personnummer"),
    (r"\d{6}[-+A]\d{3}[\dA-Y]", "fi.hetu"),
    (r"\d{6}-\d{7}", "kr.rrn"),
    (r"756\.\d{4}\.\d{4}\.\d\d", "ch.ssn"),
    (r"\d\d\.\d\d\.\d\d-\d{3}\.\d\d", "be.nn"),
    (r"\d\d?\.\d{3}\.\d{3}-[\dK]", "cl.rut"),
    (r"\d{7}[A-W][A-IW]?", "ie.pps"),
]
_ANY_ID = f"{_START}(?:{'|'.join(shape for shape, _ in _NATIONAL_IDS)}){_END}"


def _digits(text: str) -> str:
    return re.sub(r"\D", "", text)


def _is_valid(module: str, number: str) -> bool:
    return bool(import_module(f"stdnum.{module}").is_valid(number))


def _shortened(text: str) -> list[str]:
    """Other digits may follow a number, so its last groups are dropped one by one."""
    return [text[: group.end()] for group in re.finditer(r"\d+", text)][::-1]


def _keys(text: str) -> Iterator[Span]:
    lower = text.lower()
    for match in _AUTHORIZATION.finditer(text) if "bearer" in lower or "authorization" in lower else ():
        # Unlike the words in "bearer authentication", a token has digits or capitals within it.
        if re.search(r"\d|[a-z][A-Z]", match[1]) and not _PLACEHOLDER.fullmatch(match[1]):
            yield match.span(1)
    if "PRIVATE KEY" in text or _LONG_TOKEN.search(text):
        yield from (match.span() for match in _KEY.finditer(text))
    for pattern in (_URL_PASSWORD, *([_NAMED_KEY] if "key" in lower or "token" in lower or "secret" in lower else [])):
        yield from (match.span(1) for match in pattern.finditer(text) if not _PLACEHOLDER.fullmatch(match[1]))


def _emails(text: str) -> Iterator[Span]:
    logins = {match.end(1) for match in _URL_PASSWORD.finditer(text)}
    for match in _EMAIL.finditer(text) if any(sign in text for sign in ("@", "%40", "at]", "at)", " dot ")) else ():
        is_login = match[0].startswith("git@") or text.find("@", *match.span()) in logins
        if not is_login and (match[1] or "").lower() not in _FILE_ENDINGS:
            yield match.span()


def _ibans(text: str) -> Iterator[Span]:
    for match in _IBAN.finditer(text) if _CHECK_DIGITS.search(text) else ():
        from stdnum import iban

        # The pattern may run on into the next word; the country says where the number ends.
        ends = [end for end in range(15, len(match[1]) + 1) if match[1][end - 1].isalnum()]
        if end := next((end for end in ends if iban.is_valid(match[1][:end], check_country=False)), 0):
            yield match.start(), match.start() + end


def _cards(text: str) -> Iterator[Span]:
    for match in _CARD.finditer(text):
        is_named = _CARD_LABEL.search(text, max(0, match.start() - 30), match.start())
        for written in _shortened(match[1]):
            digits = _digits(written)
            if 12 <= len(digits) <= 19 and (is_named or _ISSUED_CARD.fullmatch(digits)) and _is_valid("luhn", digits):
                yield match.start(), match.start() + len(written)


def _national_ids(text: str) -> Iterator[Span]:
    for shape, module in _NATIONAL_IDS if re.search(_ANY_ID, text, re.ASCII) else ():
        matches = re.finditer(f"{_START}(?:{shape}){_END}", text, re.ASCII)
        yield from (match.span() for match in matches if not module or _is_valid(module, match[0]))
    yield from (match.span(1) for match in _NAMED_ID.finditer(text))


def _is_phone(text: str, region: str | None) -> bool:
    """A country code is evidence enough for a long number whose length fits. Any other must be in use."""
    import phonenumbers

    try:
        number = phonenumbers.parse(text if region else re.sub(r"^(?:00|011)", "+", text), region)
    except phonenumbers.NumberParseException:
        return False
    is_long = len(_digits(text)) >= 9
    if "+" in text and is_long:
        return phonenumbers.is_possible_number(number)
    return (is_long or "+" in text) and phonenumbers.is_valid_number(number)


def _is_mobile(digits: str, region: str) -> bool:
    from phonenumbers import PhoneNumberType, number_type, parse

    return _is_phone(digits, region) and number_type(parse(digits, region)) == PhoneNumberType.MOBILE


def _phones(text: str) -> Iterator[Span]:
    if not _SEVEN_DIGITS.search(text):
        return
    for pattern, regions in ((_INTERNATIONAL_PHONE, (None,)), (_NATIONAL_PHONE, REGIONS), (_DOTTED_PHONE, REGIONS)):
        for match in pattern.finditer(text):
            numbers = (number for number in _shortened(match[0]) if any(_is_phone(number, where) for where in regions))
            if number := next(numbers, None):
                yield match.start(), match.start() + len(number)
    for match in _UNBROKEN_PHONE.finditer(text):
        is_other = _OTHER_LABEL.search(text, max(0, match.start() - 25), match.start())
        if not is_other and any(_is_mobile(match[0], where) for where in (REGIONS if match[0][0] == "0" else ["CN"])):
            yield match.span()
    yield from (match.span() for match in _SHAPED_PHONE.finditer(text))
    yield from (match.span(1) for pattern in (_NAMED_PHONE, *_PHONES_NEAR_A_WORD) for match in pattern.finditer(text))


_SOME_DIGITS = _compile(r"\d(?:(?:[ ./()-]{0,3}\d){5}|(?<=[A-Z]\d)(?:\d{3}|\d[A-Z]\d\d)[A-Z])")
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
    plain = _ESCAPE.sub(lambda escape: "\n" * len(escape[0]), _TYPESET.sub(lambda sign: _PLAIN[ord(sign[0])], text))
    taken = bytearray(len(text))
    found = []
    # Most replies have too few digits to hold a number of the other kinds.
    kinds = kinds if _SOME_DIGITS.search(plain) else [kind for kind in kinds if kind in ("key", "email", "iban")]
    for kind in KINDS:
        for start, end in _FINDERS[kind](plain) if kind in kinds else ():
            if not any(taken[start:end]):
                taken[start:end] = b"\1" * (end - start)
                found.append(Found(kind, start, end))
    return sorted(found, key=lambda item: item.start)
