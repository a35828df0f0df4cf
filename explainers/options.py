"""This module checks the options of an explainer or a metric against its `Options` dataclass."""

import json
from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any

from pydantic import TypeAdapter, ValidationError

from explainers.errors import ContractError, ExplainerError, suggestion


def resolve_options(cls: Any, values: Mapping[str, Any], label: str = "") -> Any:
    """Return an instance of `cls.Options` in which `values` override the defaults."""
    label = label or cls.__name__.lower()
    if "__dataclass_fields__" not in vars(cls.Options):
        raise ContractError(f"Decorate {cls.__name__}.Options with @dataclass(frozen=True).")
    known = [field.name for field in fields(cls.Options)]
    for name in values:
        if name not in known:
            offer = f"Its options are {', '.join(known)}." if known else "It takes none."
            cure = suggestion(name, known, offer)
            raise ExplainerError(f"{label} has no option {name!r}. {cure}")
    try:
        options = TypeAdapter[Any](cls.Options).validate_python(dict(values))
    except ValidationError as error:
        first = error.errors()[0]
        where = f".{first['loc'][0]}={first['input']}" if first["loc"] else ""
        message = first["msg"].removeprefix("Value error, ").rstrip(".")
        raise ExplainerError(f"{label}{where}: {message}.") from error
    try:
        json.dumps(asdict(options), allow_nan=False)
    except (TypeError, ValueError) as error:
        raise ExplainerError(f"The options of {label} must be finite JSON values.") from error
    return options
