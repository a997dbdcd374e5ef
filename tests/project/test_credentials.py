"""Credentials are replaced wherever a log has them, and talk about credentials is left alone."""

import pytest

from evreg.project.scrubbing import Scrubber, personal_values


def scrubbed(**row):
    return Scrubber(personal_values(row)).scrub(row)


@pytest.mark.parametrize(
    "text",
    [
        "I cannot log in. Password: «Tr0ub4dor». Please help.",
        "my password is «hunter2» and it fails",
        "My password is «sunshine».",
        "The password for my work account is «Blue$ky», why is it refused?",
        "I changed my password to «Winter2027!» yesterday",
        "username bob password «s3cret99»",
        "pwd=«letmein»",
        "**Password:** «Xk29-aa»",
        "Password:\n«Xk29aa»",
        "Password: «correct horse battery staple»",
        "my passphrase is «purple monkey dishwasher».",
        'the password is "«open sesame»", I think',
        '{"user": "bob", "password": "«plainword»"}',
        "<password>«Xk29aa»</password>",
        "export DB_PASSWORD=«pa$$word»",
        "newPassword: «Xk29aa»",
        "psql --password «Xk29aa» -h db",
        "curl -u bob:«plainword» https://example.org",
        "Server=db;Pwd=«Xk29aa»;",
        "My API key is «9f8e7d6c5b4a», why 401?",
        "open https://example.org/reset?access_token=«a1b2c3d4e5»&lang=en",
        "Cookie: «sid=a1b2; theme=dark»",
        "my PIN is «4921».",
        "The verification code was «482 913» but it expired",
        "CVV «737»",
        "Mein Passwort ist «Sommer2027».",
    ],
)
def test_a_credential_after_its_label_is_replaced(text):
    before, secret, after = text.replace("»", "«").split("«")
    assert scrubbed(input=before + secret + after)["input"] == f"{before}<CREDENTIAL_1>{after}"


def test_a_long_key_after_its_label_is_replaced_as_a_key():
    text = "aws_secret_access_key = wJalrXUtnFEMI/K7MDENG/bPxRfiCY"
    assert scrubbed(input=text)["input"] == "aws_secret_access_key = <KEY_1>"


@pytest.mark.parametrize(
    "text",
    [
        "How do I reset my password on a new phone?",
        "My password is wrong.",
        "The password is too short",
        "my password is expired and I am stuck",
        "My password was changed yesterday",
        "Is the password case-sensitive?",
        "Must the password be 12 characters?",
        "Forgot password: what do I do?",
        "Password: ********",
        "I need my password to work.",
        "The password reset link is broken",
        "Each token is 4 characters, and max token: 4096",
        "The secret is patience.",
        "My session is expiring, and my PIN is blocked.",
        "Did I pass 2024's exam? Is a day pass 15 euros?",
    ],
)
def test_talk_about_credentials_is_kept(text):
    assert scrubbed(input=text)["input"] == text


def test_a_field_that_names_a_credential_is_replaced_wherever_its_value_recurs():
    login = {"user_password": "plain words", "pin": 4921, "max_tokens": 4096, "token": "The"}
    assert scrubbed(context=login, input="The site refuses plain words") == {
        "context": login | {"user_password": "<CREDENTIAL_1>", "pin": "<CREDENTIAL_2>"},
        "input": "The site refuses <CREDENTIAL_1>",
    }


def test_a_reply_to_a_request_for_a_password_is_replaced():
    chat = [{"role": "assistant", "content": "What is your password?"}, {"role": "user", "content": "hunter2"}]
    assert scrubbed(input=chat)["input"][1]["content"] == "<CREDENTIAL_1>"
