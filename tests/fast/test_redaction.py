"""The secret scanner. The tokens are drawn here, so that none is in the repository."""

import base64
import random
import socket
import string
import subprocess
import sys
import textwrap

import pytest
import yaml

from runner.redaction import without_secrets
from support.command import ROOT

LETTERS, HEX = string.ascii_letters, "0123456789abcdef"
DRAW = random.Random(0)


def drawn(alphabet, length):
    return "".join(DRAW.choices(alphabet, k=length))


GITHUB = "ghp_" + drawn(LETTERS + string.digits, 36)
SECRETS = [
    ("login('{}')", GITHUB),
    ("login('{}')  # pragma: allowlist secret", GITHUB),
    ("# pragma: allowlist nextline secret\nlogin('{}')", GITHUB),
    ("login('{}')", "hf_" + drawn(LETTERS, 34)),
    ("Client('{}')", "sk-proj-" + drawn(LETTERS + string.digits + "-_", 100)),
    ("s3(id='{}')", "AKIA" + drawn(string.ascii_uppercase, 16)),
    ("wandb.login(key='{}')", drawn(HEX, 40)),
    ("track('{}')", drawn(HEX, 32)),
    ("connect('example.org', password='{}')", "hunter2"),
    ("f(password='first', api_key='{}')", "second"),
    ("f(pad_token='x', token='{}')", "canary"),
    ("API_KEY: str = '{}'", "canary"),
    ("password = b'{}'", "canary"),
    ("os.environ['HF_TOKEN'] = '{}'", "canary"),
    ("os.environ.setdefault('API_KEY', '{}')", "canary"),
    ("{{'secret': '{}'}}", "two words"),
    ("f(password='{}…", "hunter"),
    ("open('postgres://me:{}@db/x')", "hunter2"),
    ("get('https://host/data?token={}&page=1')", "abcdefgh12345"),
    ("x = 1; " * 500 + "f(password='{}')", "hunter2"),
]


@pytest.mark.parametrize(("code", "secret"), SECRETS, ids=range(len(SECRETS)))
def test_a_secret_is_masked_without_asking_its_vendor(code, secret, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *arguments: pytest.fail("it has used the network"))
    shown = without_secrets(code.format(secret))
    assert shown.replace("first", "***") == code.format("***").replace("first", "***")
    assert without_secrets(shown) == shown


def test_nearly_every_token_of_hugging_face_is_found_by_its_randomness():
    tokens = ["hf_" + drawn(LETTERS, 34) for _ in range(1000)]
    assert sum(token in without_secrets(f"login('{token}')") for token in tokens) <= 5


def test_no_line_of_a_private_key_is_left():
    lines = textwrap.wrap(base64.b64encode(DRAW.randbytes(200)).decode(), 64)
    begin, end = (f"-----{word} RSA PRIVATE KEY-----" for word in ("BEGIN", "END"))
    assert without_secrets("\n".join([begin, *lines, end])).split("\n") == [begin, *["***"] * len(lines), end]


def test_yaml_needs_no_quotes_and_stays_yaml():
    shown = without_secrets("env: {HF_TOKEN: canary, N: 1}\npassword: two\nsetup: token = f(x)\n", is_yaml=True)
    assert yaml.safe_load(shown) == {"env": {"HF_TOKEN": "***", "N": 1}, "password": "***", "setup": "token = f(x)"}


@pytest.mark.parametrize(
    "line",
    [
        f"load(revision='{drawn(HEX, 40)}', sha256='{drawn(HEX, 64)}')",
        "model = Wav2Vec2ForPreTraining.from_pretrained('meta-llama/Llama-3.1-8B-Instruct')",
        "f(tokenizer='gpt2', bos_token='cls', token=token, max_tokens=128)",
        "config.post_grad_custom_pass = 'fuse'",
        "def f(token: str, password: str = None):",
        "#include <c10/cuda/CUDAException.h>",
        "if (at::native::canUse32BitIndexMath(input) && _mm512_maskz_cvtepu8_epi16(k, a)) {",
        "constexpr double kMost = 7.09782712893383996843E2;",
        "torch.ops.aten._upsample_bilinear2d_aa_backward(x)  # TORCHINDUCTOR_MAX_AUTOTUNE_GEMM_BACKENDS",
    ],
)
def test_ordinary_code_stays_as_it_is(line):
    assert without_secrets(line) == line


def test_the_shipped_matrices_stay_as_they_are():
    for path in (ROOT / "matrices").glob("*.*"):
        assert without_secrets(path.read_text(), is_yaml=path.suffix == ".yaml") == path.read_text()


@pytest.mark.parametrize("part", ["token", "password='", "a", "://a:", "BEGIN PRIVATE KEY-"])
def test_a_line_that_makes_its_patterns_backtrack_is_read_to_its_end(part):
    assert GITHUB not in without_secrets(f"{part * (100_000 // len(part))} {GITHUB}")


def test_it_is_imported_only_to_scan_and_leaves_warnings_on():
    code = (
        "import sys, warnings, runner.cli.main, runner.redaction as own; assert 'detect_secrets' not in sys.modules;"
        "own.without_secrets('x'); warnings.warn('still shown')"
    )
    assert (
        "still shown" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stderr
    )
