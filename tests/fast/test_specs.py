import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.builds.kinds import parse_spec
from runner.errors import InputError


@pytest.mark.parametrize(
    ("text", "kind", "value"),
    [
        ("2.1.0", "release", "2.1.0"),
        ("v2.1.0", "release", "2.1.0"),
        (" torch==2.1.0 ", "release", "2.1.0"),
        ("stable", "release", ""),
        ("nightly", "nightly", ""),
        ("nightly:2026-12-01", "nightly", "2026-12-01"),
        ("nightly:20261201", "nightly", "2026-12-01"),
        ("ABCDEF1", "sha", "abcdef1"),
        ("1234567", "sha", "1234567"),
        ("git:gh/me/12/head~2", "git", "gh/me/12/head~2"),
        ("pr:96848", "pr", "96848"),
        ("https://github.com/pytorch/pytorch/pull/96848/files#diff", "pr", "96848"),
        ("merge-base", "merge-base", ""),
        (
            "https://example.invalid/torch-1-py3-none-any.whl",
            "wheel",
            "https://example.invalid/torch-1-py3-none-any.whl",
        ),
        ("image:pytorch/pytorch:2.1.0", "image", "pytorch/pytorch:2.1.0"),
        (f"python:{sys.executable}", "python", sys.executable),
    ],
)
def test_every_form_is_understood(text, kind, value):
    spec = parse_spec(text)
    assert (spec.kind.name, spec.value) == (kind, value)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("2.1", "2.1.0"),
        ("96848", "pr:96848"),
        ("main", "git:main"),
        ("nightly:2026-13-01", "no valid date"),
        ("git:--upload-pack=x", "not a git ref"),
        ("git:a;b", "not a git ref"),
        ("git:a:b", "not a git ref"),
        ("image:--privileged", "not an image name"),
        ("pr:x", "no PR number"),
        ("gone.whl", "does not exist"),
        ("python:/no/python", "not an executable"),
    ],
)
def test_a_wrong_spec_gets_the_likely_remedy(text, words):
    with pytest.raises(InputError, match=words):
        parse_spec(text)


def test_credentials_are_not_kept_in_a_spec():
    assert (
        parse_spec("wheel:https://me:secret@host.invalid/a.zip?sign=secret").text == "wheel:https://host.invalid/a.zip"
    )


@given(st.sampled_from(["", "git:", "pr:", "nightly:", "image:", "wheel:", "python:", "v", "https://"]), st.text())
def test_any_text_is_a_harmless_spec_or_a_message(prefix, rest):
    try:
        spec = parse_spec(prefix + rest)
    except InputError as error:
        assert error.remedy
    else:
        assert not spec.value.startswith("-")
        assert parse_spec(spec.text).kind == spec.kind
