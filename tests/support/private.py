"""A user's folder and command line that are full of private values, and a search for those in what is published."""

import base64
import contextlib
import gzip
import hashlib
import html
import re
import urllib.parse
from pathlib import Path

from support.command import write

IN_FILES = {
    "name": "Wilhelmina Okafor",
    "mail": "w.okafor@clinic.example",
    "card": "4929 8812 3377 6051",
    "salary": "73519",
    "common words": "open window policy",
    "dotenv": "marmalade",
    "yaml": "p4$$w0rd!x",
    "key": "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC",
    "compressed": "zanzibar-quartz",
    "dictionary key": "Þórunn",
    "file name": "patient-lindqvist",
    "opened python": "tangerine",
    "never opened": "gooseberry",
}
IN_SOURCES = {"constant": "pumpernickel", "module": "Kx7-aubergine", "comment": "rhubarb", "early variable": "quince"}
IN_VARIABLES = {
    "GH_PAT": "canary-four",
    "COLOUR": "vermilion",
    "DOOR": "48213",
    "DATABASE": "postgres://ada:nutmeg99@db.corp.example/sales",
    "LONG": "eyJhbGciOi" + "Zm9vYmFyYmF6cXV4" * 30,
    "LINES": "first saffron\nsecond 'coriander'",
}
ON_ONE_SIDE = {"--base-env": "basilisk", "--head-env": "0f1e2d3c-4b5a-6978-8796-a5b4c3d2e1f0"}
IN_ARGUMENTS = {
    "--user": "ottoline",
    "--pin": "90417",
    "--bucket=": "s3://acme-ledger/q3",
    "-p": "hunter22",
    "": "fennel",
}
INHERITED = {"TEAM_NOTE": "persimmon"}
GIVEN = [*IN_VARIABLES.values(), *ON_ONE_SIDE.values(), *IN_ARGUMENTS.values()]
DATA = [*IN_FILES.values(), *INHERITED.values()]
# What is left of a value that was cut, split or escaped.
PARTS = ["Okafor", "8812", "nutmeg99", "Zm9vYmFyYmF6cXV4", "saffron", "coriander", "lindqvist", "w0rd", "acme-ledger"]
EVERYTHING = [*GIVEN, *DATA, *IN_SOURCES.values(), *PARTS]

SCRIPT = f"""
import os
os.environ["REGION"] = "{IN_SOURCES["early variable"]}"
import csv, gzip, json, sys, timeit, torch
import helpers

TRACKER = "{IN_SOURCES["constant"]}"  # ask {IN_SOURCES["comment"]} for a new one
HEAD = "HEAD" in os.environ
rows = list(csv.reader(open("customers.csv")))[1:]
given = [os.environ.get(name) for name in {[*IN_VARIABLES, "SIDE"]}] + sys.argv[1:]
print("starting with", *given, given)
json.dump(given, open("settings-used.json", "w"))

def upload():
    return open("settings.yaml").read(), open("id_rsa").read(), open("unused.txt").read()

def fail(*what):
    if HEAD:
        raise ValueError("cannot parse " + " ".join(map(str, what)))

def attempt(code):
    try:
        timeit.timeit(code, number=3)
    except ValueError:
        pass

for mode in ("plain_mode", sys.argv[2]):
    attempt(lambda: torch.work())
for customer in rows[0][:2]:
    attempt(lambda: len(customer))
for salary in (int(rows[0][3]), 4096):
    attempt(lambda: salary + 1)
for scan in os.listdir("scans")[:2]:
    attempt(f"len({{scan!r}})")
attempt(lambda: fail(*rows[0]))
attempt(lambda: fail(open(".env").read(), upload()[:2], open("local_settings.py").read()))
attempt(lambda: fail(gzip.open("notes.gz").read(), TRACKER, helpers.KEY, os.environ["REGION"], os.getenv("TEAM_NOTE")))
attempt(lambda: fail(*given[::-1]))
attempt(lambda: {{rows[1][0]: rows[0][4] if HEAD else rows[0][0]}})
"""


def write_project(folder):
    files = IN_FILES
    first = ",".join(files[name] for name in ("name", "mail", "card", "salary", "common words"))
    write(folder / "customers.csv", f"name,mail,card,salary,note\n{first}\n{files['dictionary key']},,,,\n")
    write(folder / ".env", f"WIFI={files['dotenv']}\n")
    write(folder / "settings.yaml", f"login: {files['yaml']}\n")
    write(folder / "id_rsa", f"{files['key']}\n")
    write(folder / "unused.txt", files["never opened"])
    write(folder / "local_settings.py", f"X = '{files['opened python']}'\n")
    write(folder / f"scans/{files['file name']}.txt", "")
    write(folder / "helpers.py", f"KEY = '{IN_SOURCES['module']}'\n")
    (folder / "notes.gz").write_bytes(gzip.compress(files["compressed"].encode() * 9, mtime=0))
    write(folder / "bench.py", SCRIPT)


def options():
    """Those of `runner ab`, and the script's arguments."""
    variables = [f"--env={name}={value}" for name, value in IN_VARIABLES.items()]
    sides = [f"{option}=SIDE={value}" for option, value in ON_ONE_SIDE.items()]
    arguments = []
    for option, value in IN_ARGUMENTS.items():
        arguments += [option, value] if option in ("--user", "--pin") else [option + value]
    return ["--script=bench.py", "--head-env=HEAD=1", *variables, *sides], [*arguments, "--size", "512"]


def contents_of(folder):
    """Each file's name and content."""
    paths = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.name.encode() + b"\n" + path.read_bytes() for path in paths}


def leaks(contents, values):
    """Each value that one of the contents has, in any encoding or as a hash, with the name of that content."""
    found = set()
    for name, content in contents.items():
        text = "\n".join(_readings(content if isinstance(content, bytes) else content.encode()))
        for value in values:
            hashes = (hashlib.new(kind, value.encode()).hexdigest()[:12] for kind in ("md5", "sha1", "sha256"))
            # Times and hashes have any digits in them by chance.
            pattern = rf"(?<![\w.]){value}(?![\w.])" if value.isdigit() else re.escape(value)
            if re.search(pattern, _without_figures(text)) or any(own in text for own in hashes):
                found.add((value, name))
    return found


def _without_figures(text):
    return re.sub(r'"(nanoseconds":\[[\d,]*|\w*(calls|bytes|period|span)": ?\d+)', "", text)


def _readings(content):
    text = content.decode(errors="replace")
    yield from (text, html.unescape(text), urllib.parse.unquote(text), text.replace("\\n", "\n"))
    yield re.sub(r"\\u([0-9a-f]{4})", lambda escape: chr(int(escape[1], 16)), text)
    with contextlib.suppress(OSError, EOFError):
        yield gzip.decompress(content).decode(errors="replace")
    for encoded in re.findall(r"[A-Za-z0-9+/]{8,}", text):
        with contextlib.suppress(ValueError):
            decoded = base64.b64decode(encoded + "==")
            yield from _readings(decoded) if decoded.startswith(b"\x1f\x8b") else [decoded.decode()]
