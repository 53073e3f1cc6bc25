"""The public view of a run: an experiment and records that hold only what may leave the machine."""

import base64
import functools
from collections.abc import Iterable, Iterator
from functools import cached_property

from runner.analysis.diffs import public_change
from runner.analysis.repeat import search_command
from runner.analysis.timed_code import source_names
from runner.model.build import Build
from runner.model.echoes import REFERENCE, Echoes
from runner.model.experiment import Experiment
from runner.model.harmless import HIDDEN, is_harmless, shown_arguments, shown_env
from runner.model.matrix import Matrix
from runner.model.records import CaseRecord, DamagedLine, Record
from runner.model.search import Search
from runner.model.withholding import exchanged, given_to_the_builds, rewritten, rewritten_record, rewritten_search
from runner.redaction import without_secrets
from runner.report.escape import without_paths
from runner.workflows.public.rows import with_public_timings, with_public_values
from runner.workflows.public.source_texts import SourceTexts, source_texts
from runner.workflows.public.sources import CodeFilter, data_of, with_public_files
from runner.workflows.public.words import Data, WordFilter

_WITHHELD_CHECK = f"# {HIDDEN}"


class PublicView:
    """The same rules hold for a run of any format. One that is a public view already stays as it is."""

    def __init__(self, experiment: Experiment) -> None:
        self._given = experiment
        own = (value for matrix in experiment.matrices for value in _withheld_variables(matrix))
        withheld = [value for value in (*given_to_the_builds(experiment), *own) if not REFERENCE.fullmatch(value)]
        self._echoes, self._code = Echoes(withheld), CodeFilter(withheld)
        self.message = functools.cache(self._message)
        # Whether an error or a note has lost something that the run's own folder has.
        self.has_masked = False

    @cached_property
    def experiment(self) -> Experiment:
        given = self._given
        if given.is_public:
            return given
        options = given.options.replace(overrides=rewritten(given.options.overrides, self._code.code))
        has_a_program = any(matrix.program for matrix in given.matrices)
        options = options.replace(only=rewritten(options.only, self.message if has_a_program else self._code.code))
        public = given.replace(
            is_public=True,
            builds=self._builds,
            options=options,
            matrices=list(map(self._matrix, given.matrices)),
            search=given.search and self._search(given.search),
            slurm=None,
            comment=None,
        )
        # A reference stays, since `merge` compares those.
        return exchanged(public, lambda what, value: value if REFERENCE.fullmatch(value) else HIDDEN)

    def records(self, records: Iterable[Record | DamagedLine]) -> Iterator[Record | DamagedLine]:
        pairs = zip(self._given.all_cases, self.experiment.all_cases, strict=True)
        new_ids = {given.id: public.id for given, public in pairs if given.id != public.id}
        for record in records:
            if isinstance(record, CaseRecord) and record.case_id in new_ids:
                record = record.replace(case_id=new_ids[record.case_id])
            if not (isinstance(record, DamagedLine) or self._given.is_public):
                record = rewritten_record(record, self.message, self._echoes.masked)
            yield record

    def _message(self, text: str) -> str:
        """An error or a note, which can quote anything that a case has read."""
        shown = text and without_secrets(self._errors.text(without_paths(self._echoes.masked(text))))
        self.has_masked |= shown != text
        return shown

    @cached_property
    def _builds(self) -> list[Build]:
        builds = self._given.builds
        is_public = builds[0].has_published_source
        return [build.replace(change=build.change and public_change(build.change, is_public)) for build in builds]

    def _matrix(self, matrix: Matrix) -> Matrix:
        code = self._code.code
        public = with_public_files(matrix, self._given.options.publish_sources, self._code)
        if matrix.program:
            public = with_public_timings(public, self._labels, functools.cache(self._statement), self.message)
            notes = tuple(map(self.message, matrix.program.notes))
            program = matrix.program.replace(notes=notes, moved={}, seconds={}, effects={}, spans=None)
            public = public.replace(program=program)
        else:
            public = with_public_values(public, code)
        variants = []
        for own in matrix.variants:
            # A check is neither timed nor setup, so it goes where the matrix's text does.
            check = code(own.check) if public.text or not own.check else _WITHHELD_CHECK
            variants.append(
                own.replace(setup=code(own.setup), stmt=code(own.stmt), check=check, output=code(own.output))
            )
        arguments, env = rewritten(matrix.arguments, code), shown_env(matrix.env)
        return public.replace(typed="", arguments=arguments, env=env, setup=code(matrix.setup), variants=variants)

    def _statement(self, stmt: str) -> str:
        """A script can put a statement together from its data."""
        lines = (line if self._is_in_the_source(line) else self._labels.text(line) for line in stmt.split("\n"))
        return self._code.code("\n".join(lines))

    def _is_in_the_source(self, line: str) -> bool:
        wanted = line.strip().encode(errors="replace")
        return any(wanted in content for _, content in self._sources)

    def _search(self, search: Search) -> Search:
        return rewritten_search(search, self.message).replace(command=self._code.code(search_command(self._given)))

    @cached_property
    def _sources(self) -> list[tuple[str, bytes]]:
        return [(name, matrix.files[name]) for matrix in self._given.matrices for name in source_names(matrix)]

    @cached_property
    def _source_texts(self) -> SourceTexts:
        entries = {name for matrix in self._given.matrices if matrix.program for name in matrix.program.entries}
        return source_texts(self._sources, entries)

    @cached_property
    def _data_files(self) -> list[bytes]:
        return [content for matrix in self._given.matrices for content in data_of(matrix)]

    @cached_property
    def _data(self) -> Data:
        return Data([*self._data_files, "\n".join(self._source_texts.private).encode(errors="replace")])

    @cached_property
    def _shown_texts(self) -> list[str]:
        """What the reports have in any case, the names in the sources, and the checks, whose failures quote them."""
        given, code = self._given, self._code.code
        texts = [*self._source_texts.for_errors, code(search_command(given)) if given.search else ""]
        for build in self._builds:
            texts += [build.name, *build.env]
            texts += [base64.b64decode(build.change.diff_base64).decode()] if build.change else []
        for matrix in given.matrices:
            public = with_public_files(matrix, given.options.publish_sources, self._code)
            texts += [matrix.name, matrix.file, *matrix.env, *public.files_base64, public.text, code(matrix.setup)]
            texts += [content.decode(errors="replace") for content in public.files.values()]
            texts += [code(text) for v in matrix.variants for text in (v.name, v.setup, v.stmt, v.check, v.output)]
            if matrix.program:
                texts += [*shown_arguments(matrix.program), *matrix.program.tags]
                timings = (case.timing for case in matrix.cases if case.timing)
                lines = {line for timing in timings for line in f"{timing.stmt}\n{timing.setup}".split("\n")}
                texts += [code(line) for line in sorted(lines) if self._is_in_the_source(line)]
            else:
                texts.append(repr(rewritten(matrix.axes, code)))
        return texts

    @cached_property
    def _labels(self) -> WordFilter:
        literals = self._code.code("\n".join(dict.fromkeys(self._source_texts.for_labels)))
        cases = (case for matrix in self._given.matrices if matrix.program for case in matrix.cases)
        values = ((name, str(value)) for case in cases for name, value in case.values.items())
        harmless = [value for name, value in values if is_harmless(name, value)]
        texts = [*self._shown_texts, literals, *harmless]
        return WordFilter(texts, self._data, self._echoes, with_common_words=not self._data_files, with_numbers=False)

    @cached_property
    def _errors(self) -> WordFilter:
        """A text of the source is no secret if a row is named after it."""
        cases = (case for matrix in self._given.matrices if matrix.program for case in matrix.cases)
        labels = [self._labels.text(case.label) for case in cases]
        texts = [*self._shown_texts, *labels]
        return WordFilter(texts, self._data, self._echoes, with_common_words=True, with_numbers=not self._data_files)


def _withheld_variables(matrix: Matrix) -> list[str]:
    return [value for name, value in matrix.env.items() if not is_harmless(name, value)]
