"""Asking which route a change takes, without building anything."""

import base64
import json

from support.command import runner_here


def pinned(base, *heads, words=()):
    given = [word for head in heads for word in ("--head", head)]
    return json.loads(runner_here("pin", "--base", base, *given, "--stmt=1", *words).out)["builds"]


def preview(base, head, *words, code=0):
    result = runner_here("ab", "--base", base, "--head", head, "--stmt=1", "--dry-run", *words, code=code)
    return result.err if code else result.out


def recompiled(build):
    return (build["recipe"]["recompiled"] or {}).get("files", [])


def laid_over(build):
    return sorted((build["recipe"]["overlay"] or {}).get("files", []))


def diff_of(build):
    return base64.b64decode(build["change"]["diff_base64"]).decode()


def branch(repo, files, ref="refs/heads/topic"):
    return repo.commit_aside(ref, "main", files)
