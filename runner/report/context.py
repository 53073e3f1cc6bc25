"""What a report says about its builds, its machine and its method."""

import os
import re
import shlex
from pathlib import PurePath

import yaml

from runner.backends.base import Machine
from runner.backends.replies import Identity
from runner.builds.model import Build, Source
from runner.builds.summary import route_in_words
from runner.errors import listing
from runner.report import patches
from runner.report.model import BuildSummary
from runner.stats.verdict import FALSE_ALARM_RATE
from runner.store.folder import RunFolder
from runner.store.ledger import Ledger
from runner.store.manifest import Manifest, Options
from runner.text import byte_size, count, duration

_SECRET_NAME = re.compile(r"TOKEN($|_)|SECRET|PASSWORD|CREDENTIAL|_KEY$", re.IGNORECASE)
_COMMIT_PATH = re.compile(r"[\w.-]+/[\w.-]+/commit/[0-9a-f]{40}")


def summarize_build(build: Build, identity: Identity | None) -> BuildSummary:
    commit = build.commit
    if commit is None and identity and re.fullmatch(r"[0-9a-f]{40}", identity.git_version):
        commit = identity.git_version
    # A run folder can come from a fork's workflow, so even these are checked before they go into a link.
    path = f"{build.github}/commit/{commit}"
    return BuildSummary(
        name=build.name,
        spec=build.spec,
        backend=build.backend,
        torch_version=identity.torch_version if identity else build.torch,
        route=build.route,
        origin=_origin(build),
        commit=commit,
        commit_url=f"https://github.com/{path}" if _COMMIT_PATH.fullmatch(path) else None,
        python=identity.python if identity else None,
        packages=identity.packages if identity else {},
        env=shown_env(build.env),
        config=identity.config if identity else "",
        carried_onto=build.carried_onto or None,
        patch=patches.facts(build, identity),
    )


def shown_env(env: dict[str, str]) -> dict[str, str]:
    return {name: "***" if _SECRET_NAME.search(name) else value for name, value in env.items()}


def _origin(build: Build) -> str:
    words = route_in_words(build)
    if build.recipe and isinstance(build.recipe.torchvision, Source):
        words += f", with torchvision compiled from {build.recipe.torchvision.commit[:10]}"
    return words + (", from the cache" if build.from_cache else "")


def machine_names(manifest: Manifest) -> list[str]:
    """For each shard of a merged run, but only if they did not all have one machine."""
    distinct = list(dict.fromkeys(machine.id for machine in manifest.shard_machines))
    return [f"machine {distinct.index(m.id) + 1}" for m in manifest.shard_machines] if len(distinct) > 1 else []


def describe_machines(manifest: Manifest, ledger: Ledger) -> list[str]:
    if names := machine_names(manifest):
        first_shards = {name: names.index(name) for name in names}
        return [
            f"{name}: {_machine(manifest.shard_machines[shard], ledger, shard + 1)}"
            for name, shard in first_shards.items()
        ]
    return [_machine(manifest.machine, ledger, None)] if manifest.machine else []


def _machine(machine: Machine, ledger: Ledger, shard: int | None) -> str:
    parts = [
        count(len(machine.cpus), "CPU"),
        byte_size(machine.memory_bytes),
        f"{machine.system} {machine.architecture}",
    ]
    records = [record for record in ledger.builds if shard in (None, record.shard)]
    if not records:
        return ", ".join(parts)
    identity = records[0].identity
    settings = {f"{count(r.threads, 'thread')} on CPU {listing(r.identity.cpus, 64) or 'any'}": None for r in records}
    text = f"{', '.join([identity.cpu_model, *parts])}; {'; '.join(settings)}"
    if identity.gpu:
        details = ", ".join(
            f"{name.replace('_', ' ')} {value}" for name, value in identity.gpu.items() if name != "name"
        )
        text += f"; GPU {identity.gpu.get('name')} ({details})"
    return text


def describe_method(folder: RunFolder, ledger: Ledger) -> list[str]:
    options = folder.manifest.options
    allocator = {
        "steady": "a steady allocator (glibc keeps freed memory, which hides page-fault costs)",
        "system": "the system's allocator",
    }[options.allocator]
    cache = " and a cold L2 cache" if options.cold_l2 else ""
    return [
        f"The sides took turns in short blocks, in random order on the same CPUs, with {allocator}{cache}: "
        f"up to {count(ledger.last_round, 'round')} of fresh processes, in {duration(ledger.seconds)}.",
        f"Speed-up is base time over head time, with a 95% interval over the rounds. Faster and slower are past "
        f"{options.threshold_percent:g}%, with a {FALSE_ALARM_RATE:.0%} chance of any false alarm among "
        f"{count(folder.comparisons, 'ratio')}; same has its whole interval within {options.threshold_percent:g}%.",
    ]


def repeat_command(manifest: Manifest) -> str:
    builds = manifest.builds
    words = ["runner", "ab" if len(builds) > 1 else "run"]
    for position, build in enumerate(builds):
        words += ["--build" if len(builds) == 1 else "--head" if position else "--base", _shareable_spec(build)]
    for side, build in zip(("--base-", "--head-") if len(builds) > 1 else ("--",), builds, strict=False):
        words += [word for name, value in shown_env(build.env).items() for word in (f"{side}env", f"{name}={value}")]
        words += [word for extra in _pinned_extras(build) for word in (f"{side}with", extra)]
    for stored in manifest.matrices:
        if stored.given:
            is_local = os.path.isabs(stored.given) or stored.given.startswith(("~", ".."))
            words += ["--matrix", PurePath(stored.given).name if is_local else stored.given]
        else:
            inline = yaml.safe_load(stored.text)
            words += [*(["--setup", inline["setup"]] if inline["setup"] else []), "--stmt", inline["stmt"]]
    routes = {build.route for build in builds}
    if "source" in routes and "patch" not in routes:
        words.append("--from-source")
    elif manifest.exact:
        words.append("--exact")
    words += [
        word for name, value in shown_env(manifest.build_env).items() for word in ("--build-env", f"{name}={value}")
    ]
    if any(build.recipe and build.backend == "local" for build in builds):
        words += ["--backend", "local"]
    return shlex.join([*words, *_changed_options(manifest.options)])


def _shareable_spec(build: Build) -> str:
    if build.route == "python":
        return "python:PATH"
    if build.route == "wheel" and "://" not in build.spec:
        return f"wheel:{PurePath(build.spec.removeprefix('wheel:')).name}"
    return build.pinned_spec


def _pinned_extras(build: Build) -> list[str]:
    vision = build.recipe.torchvision if build.recipe else None
    if isinstance(vision, Source):
        return [
            *(extra for extra in build.extras if not extra.startswith("torchvision")),
            f"torchvision@{vision.commit}",
        ]
    return list(build.extras)


def _changed_options(options: Options) -> list[str]:
    words = [word for text in options.only for word in ("--only", text)]
    words += [word for text in options.overrides for word in ("--set", text)]
    valued = {
        "device": "--device",
        "cuda": "--cuda",
        "threads": "--threads",
        "threshold_percent": "--threshold",
        "allocator": "--allocator",
        "budget_seconds": "--budget",
        "timeout_seconds": "--timeout",
    }
    for name, value in options.model_dump(exclude_defaults=True).items():
        if name in valued:
            text = (
                ",".join(map(str, value))
                if isinstance(value, tuple)
                else f"{value:g}"
                if isinstance(value, float)
                else value
            )
            words += [valued[name], text]
        elif name in ("cold_l2", "allow_output_changes"):
            words.append("--" + name.replace("_", "-"))
    return words
