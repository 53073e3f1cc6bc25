"""The content of a build's pickle."""

from runner.analysis.compare import column_heading
from runner.analysis.samples import Samples
from runner.model.experiment import Experiment
from runner.model.measurements import Measurement, Results
from runner.model.records import Cell


def results_of(experiment: Experiment, samples: Samples, build: int) -> Results:
    facts, measurements = samples.facts(build), []
    for case in experiment.cases:
        for v in case.variants:
            cell, heading = Cell(build, v.name), column_heading(v, experiment.builds[build].name, facts)
            if cell not in samples[case].failures and (seconds := samples[case].seconds(cell)):
                place = case.matrix.name, case.label, heading, case.threads
                measurements.append(Measurement(*place, seconds, case.timing.stmt if case.timing else v.stmt, v.setup))
    if facts is None:
        return Results("0", "", 1, None, measurements)
    threads = next(record.threads for record in samples.builds if record.build == build)
    return Results(facts.torch_version, facts.config, threads, facts.packages.get("pillow"), measurements)
