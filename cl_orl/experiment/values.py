"""Reading the value of one `--set KEY=VALUE` as the type that its owner declares."""

from typing import Annotated, Any, get_args, get_origin

from pydantic import ConfigDict, TypeAdapter

from cl_orl.experiment.options import split_list
from cl_orl.validation import checked


def typed(key: str, value: Any, annotation: Any) -> Any:
    """`value`, which may be text from a shell, as JSON data of this type."""
    plain = annotation.__origin__ if get_origin(annotation) is Annotated else annotation
    if get_origin(plain) in (list, tuple):
        value = split_list(value)
    elif (
        isinstance(value, str) and value.lower() in ("none", "null") and not _is_word(plain, value)
    ):
        value = None
    adapter = TypeAdapter(annotation, config=ConfigDict(allow_inf_nan=False))
    return checked(adapter.validate_python, value, lambda _: f"--set {key}")


def _is_word(annotation: Any, text: str) -> bool:
    """Whether this text is a value of the type as it stands, as `none` is in some Literals."""
    return annotation is str or text in get_args(annotation)
