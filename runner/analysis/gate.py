"""From a comparison to the code that its run exits with."""

from runner.analysis import reach
from runner.analysis.comparison import Comparison
from runner.analysis.evidence import gaps_of
from runner.errors import ExitCode


def exit_code(comparison: Comparison) -> ExitCode:
    if _has_wrong_output(comparison) and not comparison.allow_output_changes:
        return ExitCode.OUTPUTS_DIFFER
    base = None if comparison.is_one_build else comparison.builds[0].name
    if any(time.error and time.build != base for time in comparison.times):
        return ExitCode.CASE_FAILED
    if comparison.fail_on_regression and _has_regression(comparison):
        return ExitCode.REGRESSION
    if comparison.fail_on_regression and gaps_of(comparison).are_open:
        return ExitCode.NOT_MEASURED
    return ExitCode.NOT_MEASURED if _is_incomplete(comparison) else ExitCode.DONE


def _has_wrong_output(comparison: Comparison) -> bool:
    differs = any(row.outputs == "differ" for row in (*comparison.rows, *comparison.variant_rows))
    return differs or any(time.check_failure for time in comparison.times)


def _has_regression(comparison: Comparison) -> bool:
    if any(row.verdict == "slower" or row.less_accurate or row.uses_more_memory for row in comparison.main_rows):
        return True
    return any(group.verdict == "slower" for group in comparison.groups)


def _is_incomplete(comparison: Comparison) -> bool:
    # A fixed matrix that gates every PR cannot be expected to run each one's code.
    must_run_the_change = comparison.search or comparison.choice
    if must_run_the_change and reach.is_missed(comparison.changed_files, comparison.builds[-1].name):
        return True
    if comparison.search:
        needs_a_check = comparison.fail_on_regression and not comparison.allow_output_changes
        if needs_a_check and comparison.search.given.get("unchecked"):
            return True
        return bool(comparison.search.undecided) or not comparison.search.is_complete
    return any(time.is_unmeasured and not time.is_reference for time in comparison.times)
