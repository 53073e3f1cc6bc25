"""The JSON files that have a `format`."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from runner.errors import InputError
from runner.model.experiment import Experiment
from runner.model.frozen import Frozen
from runner.model.values import strict_json
from runner.store import choices

_Stored = TypeVar("_Stored", bound=Frozen)
# JSON has no infinity or NaN, which an axis or a tolerance can hold.
_FLOAT = "$float"
_STAND_INS = [{_FLOAT: text} for text in ("inf", "-inf", "nan")]


def dump_versioned(record: Frozen) -> bytes:
    content = choices.dump_experiment(record) if isinstance(record, Experiment) else record.model_dump()
    return json.dumps(strict_json(content, lambda value: {_FLOAT: str(value)}), indent=1).encode() + b"\n"


def read_versioned(path: Path, model: type[_Stored], from_format_1: Callable[[Any], Any], newest: int) -> _Stored:
    is_a_run = issubclass(model, Experiment)
    try:
        content = json.loads(path.read_bytes(), object_hook=lambda o: float(o[_FLOAT]) if o in _STAND_INS else o)
        if (found := content.pop("format")) > newest:
            remedy = "Upgrade torch-ab-runner."
            raise InputError(f"{path} has format {found}, and this release reads up to {newest}.", remedy)
        if is_a_run and found >= choices.FORMAT:
            choices.restore_values(content)
        return model.model_validate(from_format_1(content) if found == 1 else content)
    except ValidationError as error:
        first = error.errors()[0]
        reason = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    except KeyError as error:
        reason = f"it lacks {error}"
    except IndexError:
        reason = "a case has a value that its axis lacks"
    except (ValueError, TypeError, AttributeError, RecursionError):
        reason = "it is not JSON with a `format`"
    raise InputError(f"{path} is damaged or of another kind ({reason}).", "Use the file as the runner wrote it.")
