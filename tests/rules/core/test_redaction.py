from pydantic import BaseModel, SecretStr

from rules.core.redaction import redact, secrets_in, with_parts


def test_a_secret_that_contains_another_is_hidden_whole():
    assert redact("abc abcdef", ["abc", None, "", "abcdef"]) == "*** ***"
    assert redact("abc abcdef", {"abc": "${A}", "abcdef": "${B}"}) == "${A} ${B}"


def test_nested_secrets_are_found_and_their_parts_are_hidden():
    class Settings(BaseModel):
        name: str
        headers: dict[str, list[SecretStr]]

    secrets = list(secrets_in(Settings(name="public", headers={"a": ["Token s3cret-value"]})))
    assert secrets == ["Token s3cret-value"]
    assert redact("Token refused: s3cret-value", with_parts(secrets)) == "Token refused: ***"
