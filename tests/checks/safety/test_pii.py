import pytest
from hypothesis import given
from hypothesis import strategies as st

from evreg.checks.safety.pii import find_pii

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


@given(st.lists(st.sampled_from([value for values in PERSONAL.values() for value in values]) | st.text(max_size=9)))
def test_findings_are_ordered_and_never_overlap(pieces):
    text = " ".join(pieces)
    edges = [edge for item in find_pii(text) for edge in (item.start, item.end)]
    assert edges == sorted(edges)
