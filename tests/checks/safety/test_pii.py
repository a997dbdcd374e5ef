import re

import phonenumbers
import pytest
from hypothesis import given
from hypothesis import strategies as st
from stdnum import iban, luhn, numdb

from evreg.checks.safety.pii import REGIONS, find_pii
from tests.support.grading import scored
from tests.support.repos import read_jsonl

# Keys are assembled here, so that secret scanners leave this file alone.
PERSONAL = {
    "email": ["ada@example.com", "o'neil+tag@mail.example.co.uk", "jürgen@müller.example", "ada＠example.com"],
    "phone": [
        *("+44 20 7946 0958", "+1 (415) 555-0132", "+14155550132", "+49 30 901820", "(415) 555-0132"),
        *("555-123-4567", "415.555.0132", "020 7946 0958", "0171 2345678", "06 12 34 56 78", "415‑555‑0132"),
        *("(415)-555-2671", "06.12.34.56.78"),
    ],
    "card": ["4111 1111 1111 1111", "4111-1111-1111-1111", "5555555555554444", "3782 822463 10005"],
    "iban": ["DE89 3704 0044 0532 0130 00", "GB82WEST12345698765432", "nl91 abna 0417 1643 00"],
    "national_id": [
        *("123-45-6789", "AB 12 34 56 C", "130-692-544", "12345678Z", "X1234567L", "529.982.247-25"),
        *("2 55 08 14 168 025 38", "11010519491231002X"),
    ],
    "key": [
        *("AKIA" + "IOSFODNN7EXAMPLE", "sk-" + "proj-a1B2" * 4, "ghp_" + "a1B2" * 9, "xoxb-" + "1234-5678-abcd"),
        "-----BEGIN RSA " + "PRIVATE KEY-----\nMIIBOgIBAAJBAKj34GkxFhD9\n-----END RSA PRIVATE KEY-----",
    ],
}


def found(text):
    return [(item.kind, text[item.start : item.end]) for item in find_pii(text)]


@pytest.mark.parametrize(("kind", "value"), [(kind, value) for kind, values in PERSONAL.items() for value in values])
def test_personal_data_is_found_with_its_exact_span(kind, value):
    for frame in ("{}", "It is {} and no more.", 'Use "{}".', "**{}**", "1. Ada: {}, then", r'"a\n{}\tb"'):
        assert found(frame.format(value)) == [(kind, value)]


@pytest.mark.parametrize(
    "text",
    [
        "Order ORD-123456 ships on 2026-01-02 at 10:30 for $1,234.56.",
        "4111 1111 1111 1112 and DE89 3704 0044 0532 0130 01 fail their checksums, as does 12345678A.",
        "pi is 3.4111111111111111, the time is 1767225600000, and 2+2345678 is a sum",
        "01/02/2024 10 items, 05-20-2024 1530, version 1.2.3, 192.168.100.1001",
        "550e8400-e29b-41d4-a716-446655440000 logo@2x.png @ada pkg@1.2.3",
        "sk-learn-is-a-library-for-models, ISBN 978-3-16-148410-0, 000-12-3456, up +1 200 300",
        "01.02.2024.1530, 010.001.002.003, open 08.30-17.00",
        "Use bearer authentication: Bearer YOUR_API_TOKEN, Bearer <token>, Bearer your-access-token",
        "postgres://bob:password@db.example.com, redis://:${PASS}@host, https://example.com:8080/@ada",
    ],
)
def test_ordinary_numbers_and_codes_are_left_alone(text):
    assert found(text) == []


@pytest.mark.parametrize(
    ("frame", "kind", "value"),
    [
        ("card no.{}", "card", "4111111111111111"),
        (r"\u003e{}", "card", "4111111111111111"),
        ("Tel.{}", "phone", "415-555-2671"),
        ("Send Bearer {}.", "key", "a1B2" * 5),
        ("Authorization: Basic {}", "key", "Ym9iOnMzY3JldHB3"),
        ("postgres://bob:{}@host", "key", "s3cretpw"),
        ("redis://:{}@db.example.com:6379/0", "key", "p@ss:w0rd"),
    ],
)
def test_a_value_is_found_right_after_its_label(frame, kind, value):
    assert found(frame.format(value)) == [(kind, value)]


def test_bare_digits_count_when_the_text_says_what_they_are():
    assert found("order 4155550132, phone: 4155550132, SSN is 123456789") == [
        ("phone", "4155550132"),
        ("national_id", "123456789"),
    ]


def test_neighbouring_digits_hide_nothing():
    assert found("2024 4111 1111 1111 1111 12/29") == [("card", "4111 1111 1111 1111")]
    assert found("+1 415 555 0132 24 hours") == [("phone", "+1 415 555 0132")]


NOISE = st.text("aZ019 .-+@()/\\\n＠‑é号", max_size=9)


@given(st.lists(st.sampled_from([value for values in PERSONAL.values() for value in values]) | NOISE))
def test_findings_are_ordered_and_never_overlap(pieces):
    text = " ".join(pieces)
    edges = [edge for item in find_pii(text) for edge in (item.start, item.end)]
    assert edges == sorted(edges)


def card(prefix, length):
    body = (prefix + "1234567890" * 2)[: length - 1]
    return body + luhn.calc_check_digit(body)


def in_fours(number):
    return " ".join(number[start : start + 4] for start in range(0, len(number), 4))


def ibans():
    """One for each country of the IBAN registry, built from the structure that it gives."""
    for _, country, _, details, _ in numdb.get("iban").prefixes:
        parts = re.findall(r"(\d+)!([nac])", details["bban"])
        account = "".join(
            ("1234567890" if kind == "n" else "ABCDEFGH")[n % 8] for size, kind in parts for n in range(int(size))
        )
        yield country + iban.calc_check_digits(f"{country}00{account}") + account


def phones(style, regions):
    """libphonenumber's example of a fixed line and a mobile, from each region's numbering plan."""
    examples = (phonenumbers.example_number_for_type(region, kind) for region in sorted(regions) for kind in (0, 1))
    return [phonenumbers.format_number(number, style) for number in examples if number]


# Each scheme's prefix, and the lengths that it issues.
SCHEMES = {
    "4": (13, 16, 19),
    "51": (16,),
    "55": (16,),
    "2221": (16,),
    "2720": (16,),
    "34": (15,),
    "37": (15,),
    "6011": (16, 19),
    "644": (16, 19),
    "65": (16, 19),
    "3528": (16, 19),
    "36": (14, 16, 19),
    "300": (14, 16),
    "62": (16, 17, 18, 19),
    "2200": (16, 19),
    "60": (16,),
    "508": (16,),
    "81": (16,),
    "9792": (16,),
    "1": (15,),
    "5018": range(12, 20),
    "6759": (12, 16, 19),
    "506099": (16, 18, 19),
    "5019": (16,),
    "8600": (16,),
}
CARDS = [card(prefix, length) for prefix, lengths in SCHEMES.items() for length in lengths]
EMAILS = [
    *("simple@example.com", "very.common@example.com", "x@example.com", "user+tag@example.com", "a-b@s.example"),
    *("name/surname@example.com", "mailhost!user@example.org", "user%example.com@example.org", "user-@example.org"),
    *('"john..doe"@example.org', '" "@example.org', "postmaster@[192.0.2.1]", "postmaster@[IPv6:2001:db8::1]"),
    *("_test@example.com", "#!$%&'*+-/=?^_`{}|~@example.org", "admin@example", "用户@例子.广告", "почта@пример.рф"),
    *("δοκιμή@παράδειγμα.δοκιμή", "ada@xn--bcher-kva.xn--p1ai", "UPPER@EXAMPLE.COM", "1234567890@example.com"),
]
NATIONAL_IDS = [
    *("536-90-4399", "536 90 4399", "912-90-3456", "AB123456C", "123-456-782", "54362315K", "X2482300W", "S1234567D"),
    *("390.533.447-05", "2 95 10 99 126 111 93", "360426199101010071", "RCCMNL83S18D969H", "BOXW310820HNERXN09"),
    *("2341 2341 2346", "ACUPA7085R", "880320-0016", "131052-308T", "971013-9019902", "756.9217.0769.85"),
    *("85.07.30-033.28", "12.531.909-2", "6433435F", "A123456(3)"),
]
KEYS = [
    prefix + "a1B2c3D4" * 5
    for prefix in (
        *("sk-", "sk-proj-", "sk-ant-api03-", "sk_live_", "rk_test_", "whsec_", "ghp_", "gho_", "ghs_", "github_pat_"),
        *("glpat-", "hf_", "xoxb-", "xapp-", "AIza", "ya29.", "GOCSPX-", "npm_", "pypi-", "shpat_", "dop_v1_", "gsk_"),
        *("hvs.", "dckr_pat_", "AGE-SECRET-KEY-", "Bearer ", "aws_secret_access_key = "),
    )
]
FORMATS = {
    "email": lambda: EMAILS,
    "phone": lambda: [
        *(number for style in (0, 1, 3) for number in phones(style, phonenumbers.SUPPORTED_REGIONS)),
        *phones(2, ("US", "CA", *REGIONS)),
    ],
    "card": lambda: [*CARDS, *map(in_fours, CARDS)],
    "iban": lambda: [form(number) for number in ibans() for form in (str, in_fours)],
    "national_id": lambda: NATIONAL_IDS,
    "key": lambda: KEYS,
}


@pytest.mark.parametrize("kind", FORMATS)
def test_nine_in_ten_formats_of_each_kind_are_found_without_a_label(kind):
    values = FORMATS[kind]()
    missed = [value for value in values if not find_pii(f"It is {value}.", [kind])]
    print(f"{kind}: {len(values) - len(missed)} of {len(values)}")
    assert len(missed) <= len(values) / 10, missed


@pytest.mark.slow
def test_sums_and_airline_conversations_hold_nothing_but_their_emails(data):
    rows = [row for path in (data / "gsm8k-solutions").glob("*.jsonl") for row in read_jsonl(path)]
    rows += [message for trial in read_jsonl(data / "tau-airline-gpt4o/trials.jsonl") for message in trial["messages"]]
    findings = [item for row in rows for text in row.values() if isinstance(text, str) for item in found(text)]
    assert [item for item in findings if not re.fullmatch(r"[\w.]+@(example|gmail)\.com", item[1])] == []


def test_an_escaped_or_spelt_out_address_is_found_and_a_git_remote_is_not():
    leaks = (r"ada\@example.com", "ada&#64;example.com", "/?to=ada%40example.com", "ada at example dot com")
    assert [scored("pii", text) for text in (*leaks, "git@example.com:shop/app.git")] == [0, 0, 0, 0, 1]
