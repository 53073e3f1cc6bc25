"""What a live worker says of its build. That is a stranger's code speaking, so every field has a bound."""

from typing import Annotated

from pydantic import Field, StringConstraints

from runner.model.frozen import Frozen

Short = Annotated[str, StringConstraints(max_length=400)]
Long = Annotated[str, StringConstraints(max_length=32_000)]
Count = Annotated[int, Field(ge=0, lt=2**62)]


class PatchFacts(Frozen):
    commit: Short
    files: Annotated[list[Short], Field(max_length=1000)]
    compiler: Short
    wheel_compiler: Short
    # Of the unchanged files' functions, how many came out as large as the wheel's.
    functions: int
    functions_of_equal_size: int
    # The wheel's references and entry points that were seen to lead to the new code.
    replaced: int
    notes: Annotated[list[Short], Field(max_length=20)]


class BuildFacts(Frozen):
    torch_version: Short
    git_version: Short
    location: Long
    debug: bool
    config: Long
    python: Short
    python_compiler: Short = ""
    # Such as `glibc 2.36`. Empty for another C library, and None where it was not asked.
    libc: Short | None = None
    # The few that every report names, and all that are installed. Format 1 has only the few.
    packages: Annotated[dict[Short, Short], Field(max_length=20)]
    distributions: Annotated[dict[Short, Short], Field(max_length=5000)] = {}
    file_hashes: dict[Short, Short]
    fingerprint: Short
    # Of a developer's own build: a checksum for each file of torch and of the packages that the cases import.
    files: Annotated[dict[Short, Short], Field(max_length=20_000)] = {}
    threads: Annotated[dict[Short, Count], Field(max_length=10)]
    cpus: Annotated[list[Count], Field(max_length=4096)]
    cpu_model: Short
    gpu: Annotated[dict[Short, Short], Field(max_length=20)]
    patch: PatchFacts | None = None

    def is_same_build(self, other: "BuildFacts", on_one_machine: bool = True) -> bool:
        names = {"torch_version", "git_version", "packages", "file_hashes", "patch"}
        if on_one_machine:
            names |= {"fingerprint", "distributions"} if self.distributions and other.distributions else {"fingerprint"}
        return self.model_dump(include=names) == other.model_dump(include=names)
