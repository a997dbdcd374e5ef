"""Which values of the environment are credentials."""

import pytest

from evreg.systems.secrets import Redactor

SECRET = "made-up-Pa55word"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, SECRET) for name in ("PGPASSWORD", "DB_PASS", "MYSQL_PWD", "GITHUB_PAT", "NPM_AUTH", "AUTHTOKEN")),
        ("DATABASE_URL", f"postgresql+psycopg://app:{SECRET}@db.invalid:5432/shop?sslmode=require"),
        ("REDIS", f"rediss://:{SECRET}@cache"),
        ("BROKERS", f"amqp://a:other-password@one,amqp://b:{SECRET}@two"),
        ("SENTRY_DSN", f"https://{SECRET}@errors.invalid/1"),
        ("JDBC", f"jdbc:mysql://db/shop?user=app&password={SECRET}&ssl=true"),
        ("ODBC", f"Server=db;Uid=app;Pwd={{{SECRET}}};"),
        ("LIBPQ", f"host=db password='{SECRET}' user=app"),
        ("STORAGE", f"AccountName=a;AccountKey={SECRET};EndpointSuffix=invalid"),
        ("BLOB", f"https://store.invalid/c?sv=2020&sig={SECRET}"),
        ("JAVA_OPTS", f"-Xmx1g -Ddb.password={SECRET}"),
        ("SERVICES", f'{{"db": {{"user": "app", "clientSecret": "{SECRET}"}}}}'),
        ("API_KEYS", f"another-long-key,{SECRET}"),
    ],
)
def test_a_credential_is_masked_wherever_a_variable_holds_it(name, value):
    redactor = Redactor([], {name: value})
    assert redactor.text(f"it is {SECRET}.") == "it is [secret]."
    assert SECRET not in redactor.text(value)


@pytest.mark.parametrize(
    ("value", "said", "hidden"),
    [
        ("postgres://app:p%40ss%2Fword1@db/shop", "the password p@ss/word1", "p@ss/word1"),
        ("postgres://app:un@escaped1@db/shop", "the password un@escaped1", "escaped"),
        ("postgres://app:un/escaped1@db/shop", "the password un/escaped1", "escaped"),
        ("mysql://root:s3cr@db/shop", "cannot reach mysql://root:s3cr@db/shop", "s3cr"),
        ("sk-proj-" + "a1" * 12, "key sk-proj-" + "a1" * 12, "a1a1"),
        ("Authorization: Bearer " + "b2" * 12, "b2" * 12, "b2b2"),
    ],
)
def test_escaped_short_and_unnamed_credentials_are_masked_too(value, said, hidden):
    assert hidden not in Redactor([], {"ANYTHING": value}).text(said)


def test_ordinary_settings_are_left_alone():
    environ = {
        "PWD": "/home/someone/project",
        "TOKENIZERS_PARALLELISM": "disabled",
        "USE_AUTH": "required",
        "MAX_TOKENS": "10000000",
        "REPO": "ssh://deployment@git.invalid/app.git",
        "PAGE": "https://docs.invalid:8443/people/@someone-else?language=portuguese",
        "GIT_AUTHOR_NAME": "Somebody Else",
    }
    said = " ".join(environ.values())
    assert Redactor([], environ).text(said) == said
