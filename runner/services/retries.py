"""The one policy by which downloads and fetches are tried again."""

from collections.abc import Callable
from typing import TypeVar

from urllib3.exceptions import MaxRetryError
from urllib3.util import Retry

from runner.console import notice

_Result = TypeVar("_Result")
# Four more attempts, after 0, 1, 2 and 4 seconds.
POLICY = Retry(total=4, backoff_factor=0.5)


def retried(action: Callable[[], _Result], why_again: Callable[[Exception], str]) -> _Result:
    """`why_again` describes a failure that may pass, and is empty for any other, such as being offline."""
    attempts = POLICY
    while True:
        try:
            return action()
        except Exception as error:
            if not (reason := why_again(error)):
                raise
            try:
                attempts = attempts.increment()
            except MaxRetryError:
                raise error from None
            notice(f"{reason} Trying again.")
            attempts.sleep()
